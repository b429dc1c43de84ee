"""The answer that every verdict opens with: whether to rely on the result and, if not, why."""

from typing import Any


class Trust:
    """For verdicts, which give `reasons`: why the result should not be relied on, as sentences."""

    reasons: tuple[str, ...]

    @property
    def trusted(self) -> bool:
        return not self.reasons

    @property
    def answer(self) -> str:
        """The opening of a printed verdict."""
        if self.trusted:
            return "Trusted."
        return "\n".join(["NOT TRUSTED.", *(f"  - {reason}" for reason in self.reasons)])

    def to_dict(self) -> dict[str, Any]:
        return {"trusted": self.trusted, "reasons": list(self.reasons)}
