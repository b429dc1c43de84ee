"""`emulant.integrate`: Bayesian quadrature."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from emulant.analysis.quadrature import average
from emulant.analysis.subject import Subject
from emulant.api.fit import fit
from emulant.api.model import Model
from emulant.api.plotting import Plottable
from emulant.api.study import Study
from emulant.api.subjects import labelled, resolved, subject_of
from emulant.core.transforms import Transformed
from emulant.errors import EmulantError
from emulant.gp.integrals import Measure, average_of
from emulant.gp.kernels import Mapped
from emulant.space.variables import Real


@dataclasses.dataclass(frozen=True)
class Integral(Plottable):
    """The output's average over the space. Multiply by a box's volume for the plain integral."""

    mean: Any
    sd: Any
    closed_form: bool
    model: Model = dataclasses.field(repr=False)


def _measure(subject: Subject) -> Measure | None:
    """In the emulator's own inputs, where each is uniform, Gaussian or held."""
    columns = []
    for part in subject.space.parts:
        if not isinstance(part, Real) or part.log or 1 < part.count < np.inf:
            return None
        if part.held is not None:
            columns.append((part.held, 0.0, True))
        elif part.distribution is None:
            columns.append(((part.low + part.high) / 2, (part.high - part.low) / 2, True))
        elif not part.truncated and getattr(getattr(part.distribution, "dist", None), "name", "") == "norm":
            columns.append((part.distribution.mean(), part.distribution.std(), False))
        else:
            return None
    placement = np.asarray(subject.frame.placement)
    centre, reach, uniform = np.transpose(columns) @ placement
    return Measure(centre, reach, uniform > 0) if placement.shape[0] == placement.shape[1] else None


def _in_closed_form(emulator: Transformed, measure: Measure | None) -> tuple[float, float] | None:
    if measure is None or not emulator.output.is_affine or emulator.prior_mean is not None:
        return None
    unit = measure._replace(
        centre=np.asarray(emulator.inputs(measure.centre)), reach=measure.reach / emulator.inputs.span
    )
    found = average_of(emulator.latent, unit)
    return found and (
        float(emulator.output.to_physical(np.asarray(found[0]))),
        float(emulator.output.unit**2 * found[1]),
    )


def _honest(emulator: Transformed, variance: float) -> float:
    """Allow for rounding in a near-perfect fit, and for fitted warps, whose errors do not average out."""
    kernel = getattr(getattr(emulator.latent, "kernel", None), "left", None)
    warped = isinstance(kernel, Mapped) or not emulator.output.is_affine
    return variance * (2.0 if warped else 1.0) + 2e-13 * float(emulator.output.unit) ** 2 * (
        kernel is not None
    )


def _roots(values: Any) -> Any:
    if np.any(np.asarray(values, float) < 0):
        raise EmulantError("The integrand has a negative value. Leave out nonnegative=True.")
    return np.sqrt(values)


def _runs(function: Callable[..., Any], space: Any, budget: int, seed: int) -> tuple[Any, Any]:
    study = Study(
        space=space, outputs={"integrand": {"goal": "integrate"}}, initial=max(budget // 2, 1), seed=seed
    )
    trials = study.run(budget, function, verbose=False).trials
    for cause in study.failures.values():
        raise EmulantError(f"The integrand must have a value all over the space, but a run failed: {cause}")
    return trials[list(study.space.variables)], trials["integrand"]


def integrate(
    model: Any, space: Any = None, *, nonnegative: bool = False, budget: int = 64, seed: int = 0
) -> Integral:
    """Each output's average over the inputs' distributions, and the sd of that average.

    Args:
        model: A model, a system or a study; a pair (X, y) of runs; or a function, which is run `budget`
            times where that most shrinks the error.
        nonnegative: For runs or a function: emulate the square root, so that no draw is negative.
    """
    model, space = resolved(model, space)
    if callable(model) and space is not None:
        model = _runs(model, space, budget, seed)
    if isinstance(model, tuple) and len(model) == 2:
        model = fit(
            model[0],
            _roots(model[1]) if nonnegative else model[1],
            warp=not nonnegative,
            seed=seed,
            verbose=False,
        )
    elif nonnegative:
        raise EmulantError(
            "nonnegative=True needs the runs themselves. Give the pair (X, y), or the function."
        )
    subject = subject_of(model, space, seed)
    exact = [
        None if nonnegative else _in_closed_form(emulator, _measure(subject)) for emulator in model.emulators
    ]
    mean, variance = np.transpose(
        [
            found or average(subject, model.emulators[index], index, nonnegative)
            for index, found in enumerate(exact)
        ]
    )
    variance = [_honest(emulator, part) for emulator, part in zip(model.emulators, variance, strict=True)]
    return Integral(labelled(subject, mean), labelled(subject, np.sqrt(variance)), all(exact), model)
