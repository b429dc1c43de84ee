"""The `plot` method that results share."""

from typing import Any

import emulant


class Plottable:
    def plot(self) -> Any:
        """Its report, which shows inline in a notebook, and has `save(path)` and Plotly `figures`."""
        return emulant.report(self)
