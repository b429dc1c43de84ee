"""What `learn_controller` returns."""

import dataclasses

import pandas as pd

from emulant.api.controller import Controller
from emulant.api.dynamics import DynamicsModel
from emulant.api.saving import Saveable
from emulant.control.learning import Trial


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class ControlRun(Saveable):
    """The policy and the dynamics are None only in a run that stopped before its first design."""

    trials: tuple[Trial, ...]
    policy: Controller | None
    dynamics: DynamicsModel | None

    @property
    def history(self) -> pd.DataFrame:
        """A row for each trial."""
        columns = [
            "trial",
            "steps",
            "predicted_return",
            "predicted_sd",
            "realised_return",
            "reward",
            "terminated",
        ]
        rows = [
            (
                number,
                len(path.rewards),
                trial.predicted,
                trial.predicted_sd,
                trial.realised,
                path.rewards.sum(),
                path.terminated,
            )
            for number, trial in enumerate(self.trials, 1)
            for path in [trial.trajectory]
        ]
        return pd.DataFrame(rows, columns=columns)

    def __repr__(self) -> str:
        return f"{self.policy}, from these trials:\n{self.history.to_string(index=False)}"
