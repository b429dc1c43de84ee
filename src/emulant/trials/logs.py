"""Numbers as simulators print them, and the last value that a pattern finds in a log."""

import json
import re
from typing import Any

# With a bare point at either end, and with Fortran's D for the exponent.
_NUMBER = r"(?:(?<![\w.])[-+])?(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?"
_NOT_FINITE = r"[-+]?(?i:(?<![a-z])(?:nan|inf|infinity)(?![a-z])|1\.\#(?:inf|ind|qnan|snan))"
_NO_VALUE = r"\*{2,}|(?i:(?<![a-z])(?:none|null|na|n/a)(?![a-z]))"  # Fortran fills a narrow field with stars
_STRING_OR_NUMBER = re.compile(rf'("[^"\\]*(?:\\.[^"\\]*)*")|{_NOT_FINITE}|{_NUMBER}')
# In a pattern: an escape, a set of characters, or the opening of a group that captures.
_PATTERN_PART = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|(\((?:\?P<\w+>|(?!\?)))", re.DOTALL)


def parse_json(text: str) -> Any:
    """None if it is not JSON. Numbers come back as text, and may be in forms such as `.5`."""
    try:
        return json.loads(_STRING_OR_NUMBER.sub(lambda match: match[1] or f'"{match[0]}"', text))
    except (ValueError, RecursionError):
        return None


def _last_match(pattern: str, text: str) -> re.Match[str] | None:
    last = None
    for last in re.finditer(pattern, text, re.MULTILINE):  # noqa: B007
        pass
    return last


def _widened(pattern: str) -> str:
    """The pattern with a group that first tries any value at all."""
    start = next(part.end() for part in _PATTERN_PART.finditer(pattern) if part[1])
    return f"{pattern[:start]}{_NOT_FINITE}|{_NUMBER}|{_NO_VALUE}|{pattern[start:]}"


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d]+", text.casefold()))


def last_value(pattern: str, text: str) -> str | None:
    """What the pattern's group holds at its last match.

    A group such as `([0-9.]+)` would pass over a last value of `nan` or `-3` and give an earlier one, and
    would cut `1e-5` short. So the last value of any form that stands in the group's place counts, whole.
    """
    own, wide = _last_match(pattern, text), _last_match(_widened(pattern), text)
    if wide is None or wide[1] is None:
        return own and own[1]
    if own is not None and wide.start(1) < own.end(1):
        holds_it = wide.start(1) <= own.start(1) and own.end(1) <= wide.end(1)
        return wide[1] if holds_it else own[1]
    # Unless the pattern spells out a label, only its form tells the wanted number from others.
    if _words(wide[0].replace(wide[1], " ", 1)) & _words(_PATTERN_PART.sub(" ", pattern)):
        return wide[1]
    if re.fullmatch(_NOT_FINITE, wide[1]):
        return wide[1]
    return own and own[1]
