"""`emulant.fit` as a scikit-learn estimator."""

from typing import Any

import numpy as np
import pandas as pd

from emulant.api.fit import fit
from emulant.gp.kernels import Kernel

try:
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.utils.validation import check_is_fitted, validate_data
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "emulant.Regressor needs scikit-learn. Install it with: pip install scikit-learn"
    ) from error


class Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """The options are those of `emulant.fit`. After fitting, `model_` is the model."""

    def __init__(
        self,
        kernel: str | Kernel = "auto",
        model: str = "auto",
        mean: Any = "constant",
        warp: bool = True,
        seed: int = 0,
    ) -> None:
        self.kernel, self.model, self.mean, self.warp, self.seed = kernel, model, mean, warp, seed

    def fit(self, X: Any, y: Any) -> "Regressor":
        if isinstance(X, pd.DataFrame):  # it may hold categories, which scikit-learn's checks would refuse
            validate_data(self, X, y, skip_check_array=True)
        else:
            X, y = validate_data(self, X, y, multi_output=True, y_numeric=True)
        self.model_ = fit(X, np.asarray(y), **self.get_params(deep=False), verbose=False)
        return self

    def predict(self, X: Any, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        prediction = self.model_.predict(
            X if isinstance(X, pd.DataFrame) else validate_data(self, X, reset=False)
        )
        return (prediction.mean, prediction.sd) if return_std else prediction.mean
