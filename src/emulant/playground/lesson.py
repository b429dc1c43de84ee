"""What a lesson is made of. The browser keeps the controls' values, and the server what was run."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from emulant.errors import EmulantError
from emulant.pages.charts import Chart

Values = Mapping[str, Any]
# Takes the share done, if it is known, and a few words. It raises once the work is cancelled.
Progress = Callable[[float | None, str], None]


class Slider(NamedTuple):
    name: str
    label: str
    low: float
    high: float
    step: float
    default: float

    def read(self, given: Any) -> float:
        sound = isinstance(given, int | float) and self.low <= given <= self.high
        value = given if sound else self.default
        return math.floor(value + 0.5) if isinstance(self.step, int) else float(value)


class Menu(NamedTuple):
    name: str
    label: str
    options: Sequence[str]
    default: str

    def read(self, given: Any) -> str:
        return given if given in self.options else self.default


class View(NamedTuple):
    verdict: str = ""
    charts: Sequence[Chart] = ()
    facts: Sequence[tuple[str, str]] = ()


@dataclasses.dataclass
class Lesson:
    """Each of `actions` is a method that takes the values and a `Progress`, and may return new values."""

    title: ClassVar[str]
    text: ClassVar[str]
    buttons: ClassVar[Mapping[str, str]] = {}  # by method
    clicked: ClassVar[str | None] = (
        None  # the slider that a click on the first chart sets, before the first action
    )

    def controls(self) -> Sequence[Slider | Menu]:
        return ()

    def actions(self) -> Mapping[str, str]:
        return self.buttons

    def view(self, values: Values) -> View:
        raise NotImplementedError

    def read(self, given: Values) -> dict[str, Any]:
        return {control.name: control.read(given.get(control.name)) for control in self.controls()}

    def act(self, action: str, given: Values, progress: Progress) -> Values:
        if action not in self.actions():
            raise EmulantError("That cannot be done here yet. Reload the page.")
        return getattr(self, action)(self.read(given), progress) or {}
