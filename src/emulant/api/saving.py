"""The `save` method that models, dynamics, policies and runs share."""

from pathlib import Path

from emulant.files import emu


class Saveable:
    def save(self, path: str | Path) -> None:
        """Write a `.emu` file, which `emulant.load` opens. A failure leaves any earlier file whole."""
        emu.write(path, self)
