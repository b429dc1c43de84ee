"""`emulant.load`."""

from pathlib import Path
from typing import Any

from emulant.api.saving import Saveable
from emulant.errors import EmulantError
from emulant.files import emu


def load(path: str | Path, *, like: Any = None) -> Any:
    """Open a saved model, dynamics or policy. No code from the file is run.

    Args:
        like: Where the object was made with a function, kernel or policy of your own, that function or an
            instance of that class, or a list of them. Its arrays are replaced by the saved ones.
    """
    value = emu.read(path, like)
    if not isinstance(value, Saveable):
        raise EmulantError(f"{path} is damaged: it holds no model, dynamics or policy. Make it anew.")
    return value
