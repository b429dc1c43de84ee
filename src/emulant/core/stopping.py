"""Long fits offer their caller a moment to give up, by raising, between steps."""

import contextvars
from collections.abc import Callable

CHECKPOINT: contextvars.ContextVar[Callable[[], None]] = contextvars.ContextVar(
    "checkpoint", default=lambda: None
)
