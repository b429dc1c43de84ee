"""The `save` method that models, dynamics, policies and runs share."""

from pathlib import Path


class Saveable:
    def save(self, path: str | Path) -> None:
        """Write a `.emu` file, which `emulant.load` opens. A failure leaves any earlier file whole."""
        from emulant.api.storage import save  # which lists this class's subclasses

        save(self, path)
