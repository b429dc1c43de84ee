"""What the package raises and warns with."""


class EmulantError(ValueError):
    """A mistake that the user can put right. The message names the cause and the remedy."""


class EmulantWarning(UserWarning):
    """Something about the data that the user should know, though the work went on."""
