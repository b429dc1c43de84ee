"""One trial's work, as an object that can be sent to any worker and called there."""

import dataclasses
import difflib
import json
import re
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from emulant.errors import EmulantError
from emulant.space.space import call_with
from emulant.trials import supervisor
from emulant.trials.records import Lost, Outcome, Trial
from emulant.trials.results import Reader, as_outputs, last_line, tail

_PLACEHOLDER = re.compile(r"\{([^{}:]+)(?::([^{}]{1,12}))?\}")
_SUPERVISORS: dict[str, subprocess.Popen[bytes]] = {}  # this process's, by their trials' tokens


def filled(text: str, values: Mapping[str, Any]) -> str:
    """Replace {name} and {name:format}, once. Other braces are the simulator's own, and stay."""

    def replacement(match: re.Match[str]) -> str:
        try:
            return format(values[match[1]], match[2] or "") if match[1] in values else match[0]
        except (ValueError, TypeError) as error:
            raise EmulantError(f"{match[0]} cannot be filled in: {error}. Correct its format.") from error

    return _PLACEHOLDER.sub(replacement, text)


def placeholders(text: str) -> set[str]:
    return {match[1] for match in _PLACEHOLDER.finditer(text)}


@dataclasses.dataclass(frozen=True)
class FunctionJob:
    function: Callable[..., Any]
    argument: Any
    names: tuple[str, ...]

    def __call__(self) -> Outcome:
        start = time.perf_counter()
        try:
            outputs, failure = as_outputs(call_with(self.function, self.argument), self.names), ""
        except EmulantError as error:
            outputs, failure = {}, str(error)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            outputs, failure = {}, f"{type(error).__name__}: {error} ({place.filename}, line {place.lineno})"
        return Outcome(outputs, failure, time.perf_counter() - start)

    def stop(self) -> None:
        """It ends with its worker."""


@dataclasses.dataclass(frozen=True)
class CommandJob:
    folder: Path
    order: dict[str, Any]
    reader: Reader

    def __call__(self) -> Outcome:
        token = self.order["token"]
        process = _SUPERVISORS[token] = subprocess.Popen(
            [sys.executable, "-I", "-S", supervisor.__file__, str(self.folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        complaint = process.communicate(json.dumps(self.order).encode())[1].decode(errors="replace")
        del _SUPERVISORS[token]
        ending = supervisor.read_ending(self.folder, token)
        if ending is None and complaint:
            raise EmulantError(f"Could not run a trial in {self.folder}: {last_line(complaint)}")
        if ending is None:
            raise Lost
        if "unstartable" in ending:
            raise EmulantError(
                f"Could not start {self.order['command'][0]!r}: {ending['unstartable']}. Name a program on"
                " the PATH or under {study_dir}, with each argument as an item of its own."
            )
        try:
            self._check(ending["status"])
            return Outcome(self.reader.read(self.folder), "", ending["seconds"])
        except EmulantError as error:
            return Outcome({}, f"{error}; see {self.folder}", ending["seconds"])

    def _check(self, status: int | None) -> None:
        if status is None:
            raise EmulantError(f"it was stopped at the time-out of {self.order['timeout']:g} s")
        if status < 0:
            raise EmulantError(f"it was ended by a signal: {signal.strsignal(-status)}")
        if status:
            said = last_line(tail(self.folder / supervisor.ERRORS, 2000))[-200:]
            raise EmulantError(f"it exited with status {status}" + f" after {said!r}" * bool(said))

    def stop(self) -> None:
        if process := _SUPERVISORS.get(self.order["token"]):
            process.terminate()
            process.wait()


class Simulator(NamedTuple):
    command: tuple[str, ...]
    templates: Mapping[str, str]  # the text of each file that a trial's folder gets
    timeout: float | None
    reader: Reader
    study_folder: Path
    trials_folder: Path

    def job(self, trial: Trial, inputs: Mapping[str, Any]) -> CommandJob:
        folder = self.trials_folder / f"{trial.number:04}"
        values = {
            **inputs,
            "study_dir": str(self.study_folder),
            "trial_dir": str(folder),
            "trial": trial.number,
        }
        for name in sorted(set().union(*map(placeholders, self.command)) - values.keys()):
            close = difflib.get_close_matches(name, values, n=1, cutoff=0.8)
            if name.isidentifier() and (close or f"{{{name}}}" in self.command):
                raise EmulantError(f"The command has {{{name}}}, which is not one of {', '.join(values)}.")
        files = {name: filled(text, values) for name, text in self.templates.items()}
        order = {
            "command": [filled(argument, values) for argument in self.command],
            "files": {"inputs.json": json.dumps(inputs, default=str), **files},
            "results": [self.reader.source],
            "timeout": self.timeout,
            "token": trial.token,
        }
        return CommandJob(folder, order, self.reader)
