"""What is known of a trial."""

from typing import Any, Literal, NamedTuple, TypeAlias

State: TypeAlias = Literal["pending", "running", "done", "failed"]
ADJUSTED = "run at other inputs than were asked for"  # as a note


class Trial(NamedTuple):
    number: int
    state: State
    inputs: dict[str, Any]
    outputs: dict[str, float]  # finite numbers only
    note: str = ""
    seconds: float | None = None
    lost: bool = False  # it failed for want of a worker, which says nothing about its inputs
    token: str = ""  # tells its folder from that of an earlier database's trial of the same number

    @property
    def ended(self) -> bool:
        return self.state in ("done", "failed")

    def afresh(self) -> "Trial":
        """To be run again. With a new token, it takes no ending that an earlier attempt left."""
        return Trial(self.number, "pending", self.inputs, {}, token=f"{self.token}+")


class Outcome(NamedTuple):
    outputs: dict[str, float]
    failure: str = ""
    seconds: float | None = None


class Lost(Exception):
    """The worker ended before its trial did."""
