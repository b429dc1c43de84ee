"""Signals, handled so that a plant is left idle and a finished trial is saved before the process ends."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_SIGNAL_STATUS = 128  # a shell reports a signal as this plus its number


@contextlib.contextmanager
def _handling(numbers: list[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        numbers = []  # only the main thread may handle signals, and only it is interrupted by them
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, usual in earlier.items():
            signal.signal(number, usual)


@contextlib.contextmanager
def exit_on_signals() -> Iterator[None]:
    """Make SIGTERM and SIGHUP raise SystemExit, where they would end the process with no clean-up."""
    received: list[int] = []

    def leave(number: int, _: Any) -> None:
        received.append(number)
        if len(received) == 1:  # a closing terminal sends two, and the second would cut the clean-up short
            raise SystemExit(_SIGNAL_STATUS + number)

    with _handling([number for number in _ENDING if signal.getsignal(number) == signal.SIG_DFL], leave):
        yield


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold signals back until the block is over. A second Ctrl-C gets through, in case the plant hangs."""
    received: list[int] = []

    def hold(number: int, _: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    try:
        with _handling(
            [number for number in (signal.SIGINT, *_ENDING) if callable(signal.getsignal(number))], hold
        ):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])
