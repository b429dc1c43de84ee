"""One browser tab's lessons, and the one piece of long work that it may have under way."""

import copy
import dataclasses
import logging
import threading
from typing import Any

from emulant.core.stopping import CHECKPOINT
from emulant.errors import EmulantError
from emulant.playground.batches import Fidelities, Sensitivity
from emulant.playground.by_hand import Emulation, Optimisation
from emulant.playground.city import Simulation
from emulant.playground.lesson import Lesson, Values
from emulant.playground.pendulum import Pendulum
from emulant.playground.sandbox import Sandbox

LESSONS: dict[str, type[Lesson]] = {
    kind.__name__.lower(): kind
    for kind in (Simulation, Emulation, Optimisation, Sensitivity, Fidelities, Pendulum, Sandbox)
}


class _Cancelled(Exception):
    pass


@dataclasses.dataclass
class Work:
    share: float | None = None
    doing: str = ""
    error: str = ""
    values: Values = dataclasses.field(default_factory=dict)  # for the controls, once it is done
    running: bool = False
    cancelled: bool = False

    def _check(self) -> None:
        if self.cancelled:
            raise _Cancelled

    def _progress(self, share: float | None, doing: str) -> None:
        self._check()
        self.share, self.doing = share, doing

    def perform(self, lesson: Lesson, action: str, values: Values) -> None:
        CHECKPOINT.set(self._check)
        try:
            self.values = lesson.act(action, values, self._progress)
        except _Cancelled:
            pass
        except EmulantError as error:
            self.error = str(error)
        except Exception as error:
            logging.exception("The lesson failed.")
            self.error = f"It failed with {type(error).__name__}. The terminal has the details."
        finally:
            self.running = False


class Desk:
    def __init__(self) -> None:
        self.lessons, self.work = {name: kind() for name, kind in LESSONS.items()}, Work()
        self._lock = threading.Lock()

    def start(self, lesson: str, action: str, values: Values) -> None:
        with self._lock:
            if self.work.running:
                raise EmulantError("Other work is under way. Wait for it, or cancel it.")
            self.work = Work(running=True)
        thread = threading.Thread(
            target=self.work.perform, args=(self.lessons[lesson], action, values), daemon=True
        )
        thread.start()
        thread.join(0.1)  # quick work needs no progress bar

    def show(self, name: str, given: Values) -> dict[str, Any]:
        lesson = copy.copy(self.lessons[name])  # as it is now, though work may go on changing it
        values = lesson.read(given)
        verdict, charts, facts = lesson.view(values)
        return {
            "title": lesson.title,
            "text": lesson.text,
            "controls": [control._asdict() for control in lesson.controls()],
            "actions": lesson.actions(),
            "clicked": lesson.clicked,
            "saveable": getattr(lesson, "model", None) is not None,
            "values": values,
            "verdict": verdict,
            "facts": facts,
            "charts": [chart.to_dict() for chart in charts],
        }
