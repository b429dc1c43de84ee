"""Several fidelities, fitted from the cheapest up. Each link takes the form with the most evidence.

While the links are straight, all the levels are one joint GP (Kennedy and O'Hagan), so a costly run also
informs the levels below. A curved link composes emulators (Perdikaris et al.).
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from emulant.core.arrays import Array, map_rows
from emulant.core.composition import AtLevel, Composed, with_level
from emulant.core.emulator import GaussianEmulator, Moments, predicted
from emulant.core.transforms import OutputMap, Scaling, Transformed
from emulant.gp import deep_link
from emulant.gp.calibration import widened
from emulant.gp.evidence import LEVEL_VARIANCE
from emulant.gp.exact import ExactGP
from emulant.gp.fitting import Fit, fit_gp
from emulant.gp.kernels import Constant, Kernel, Levels
from emulant.gp.links import LEAST_ROWS, Form, Link, fit_link
from emulant.gp.sparse import SparseGP, greedy_inducing

FORMS: dict[str, tuple[Form, ...]] = {
    "auto": ("alone", "shifted", "linear", "nonlinear", "deep"),
    "linear": ("shifted", "linear"),
    "nonlinear": ("nonlinear",),
    "deep": ("deep",),
}
_JOINT_ROWS = 5000

Posterior: TypeAlias = Callable[[Kernel, np.ndarray, np.ndarray], GaussianEmulator]


class Joint(NamedTuple):
    """The straight links so far, in physical units."""

    kernel: Levels
    x: np.ndarray  # with the level
    y: np.ndarray  # less each level's centre
    centre: float  # the last level's

    @classmethod
    def of(cls, kernel: Kernel, noise: Array, output: OutputMap, x: np.ndarray, y: np.ndarray) -> "Joint":
        """From the lowest level's kernel and noise, in the latent units of `output`."""
        centre, unit = float(output.to_physical(np.zeros(()))), float(output.unit)
        levels = Levels((kernel,), np.array([[unit]]), np.array([unit**2 * noise]))
        return cls(levels, np.asarray(with_level(x, np.zeros(()))), y - centre, centre)

    def extended(self, link: Link, y: np.ndarray) -> "Joint":
        emulator, held_out, factor = link.regression()
        gp, old = cast(ExactGP, emulator.latent), self.kernel
        unit, (slope, slope_sd) = emulator.output.unit, link.slope(emulator)
        offset = Constant(np.asarray(LEVEL_VARIANCE * link.optimum.evaluation.kernel_variance))
        # A joint GP needs a fixed slope. A part like the lower level stands in for the doubt about it.
        doubt = old.parts[max(len(old.parts) - 2, 0)].left  # type: ignore[attr-defined]
        # The link's noise includes the lower level's doubt, which a joint GP accounts for by itself.
        doubts = (slope * link.spread * link.data.x[:, -1]) ** 2
        noise = max(unit**2 * gp.noise, np.mean(unit**2 * held_out.noise - doubts))
        own = factor * np.array([unit, slope_sd * link.spread / 3])
        loadings = np.block(
            [[old.loadings, slope * old.loadings[:, -1:]], [np.zeros((2, len(old.noises))), own[:, None]]]
        )
        kernel = Levels(
            (*old.parts, link.detail + offset, doubt), loadings, np.append(old.noises, factor**2 * noise)
        )
        centre = y.mean() - slope * (link.centre - self.centre)
        x = with_level(link.data.x[:, :-2], np.asarray(len(old.noises)))
        return Joint(kernel, np.vstack([self.x, x]), np.append(self.y, y - centre), centre)

    def emulator(self, posterior: Posterior) -> Transformed:
        parts, loadings, noises = self.kernel.parts, self.kernel.loadings, self.kernel.noises
        unit = np.linalg.norm(loadings[:, -1])
        gp = posterior(Levels(parts, loadings / unit, noises / unit**2), self.x, self.y / unit)
        output = OutputMap(
            Scaling(np.asarray(self.centre), np.asarray(unit)), None, np.zeros(()), np.ones(())
        )
        return Transformed(
            AtLevel(gp, np.asarray(len(noises) - 1.0)), Scaling.identity(self.x.shape[1] - 1), output
        )


def _posterior(kernel: Kernel, x: np.ndarray, y: np.ndarray) -> GaussianEmulator:
    if len(x) <= _JOINT_ROWS:
        return ExactGP(kernel, x, y, 0.0)
    upper, lowest = x[x[:, -1] > 0][-512:], x[x[:, -1] == 0][:20_000]
    return SparseGP(kernel, np.vstack([upper, greedy_inducing(kernel, lowest, 512, 1e-9)]), 1e-9).condition(
        x, y
    )


def links_on(
    lower: Transformed, spread: float, x: np.ndarray, y: np.ndarray, forms: Sequence[Form]
) -> list[Link]:
    """The likeliest first."""
    moments = map_rows(lambda rows: predicted(lower, rows), x, 256, 64)
    return sorted((fit_link(form, x, y, moments, spread) for form in forms), key=lambda link: link.loss)


def _composed(lower: Transformed, link: Link, judged: Link) -> tuple[Transformed, Moments]:
    """`judged` gives the held-out errors: a deep link's own inputs have already seen its outputs."""
    dims = link.data.x.shape[1] - 2
    loading = np.eye(1, dims + 2, dims) / link.spread
    offset = np.append(np.zeros(dims), [-link.centre / link.spread, np.median(link.data.x[:, -1])])
    (own, *_), (other, held_out, factor) = link.regression(), judged.regression()
    ratio = other.output.amplitude / own.output.amplitude
    held_out = Moments(ratio * held_out.mean, ratio**2 * held_out.variance, ratio**2 * held_out.noise)
    latent = Composed(lower, own.latent, np.eye(dims, dims + 2), loading, offset)
    return widened(Transformed(latent, Scaling.identity(dims), own.output), held_out, factor)


class _Stage(NamedTuple):
    emulator: Transformed  # of the unit cube
    held_out: Moments
    joint: Joint | None
    forms: tuple[str, ...]


def _first(x: np.ndarray, y: np.ndarray, inputs: Scaling, kernel: Kernel | None, seed: int) -> _Stage:
    fit = fit_gp(
        x,
        y,
        kernel=kernel,
        warp=False,
        inducing=512 if len(x) > _JOINT_ROWS else None,
        seed=seed,
        inputs=inputs,
    )
    gp = cast(ExactGP | SparseGP, fit.emulator.latent)
    joint = Joint.of(gp.kernel, gp.noise, cast(OutputMap, fit.emulator.output), np.asarray(inputs(x)), y)
    return _Stage(Transformed(gp, Scaling.identity(x.shape[1]), fit.emulator.output), fit.held_out, joint, ())


def _next(
    stage: _Stage, spread: float, x: np.ndarray, y: np.ndarray, forms: Sequence[Form], seed: int
) -> _Stage | None:
    """None where the levels below do not help."""
    lower, can_deepen = stage.emulator, stage.joint is not None and len(y) <= deep_link.MAX_ROWS
    curved = len(forms) == 1 or ("nonlinear" in forms and len(y) >= x.shape[1] + 5)
    possible = {"alone": len(y) >= LEAST_ROWS, "shifted": stage.joint is not None, "linear": True}
    tried = [form for form in forms if possible.get(form)]
    link = judged = links_on(lower, spread, x, y, [*tried, *["nonlinear"] * curved])[0]  # type: ignore[list-item]
    if link.form == "alone":
        return None
    if (
        link.form == "nonlinear"
        and "deep" in forms
        and can_deepen
        and (len(forms) == 1 or link.data.x[:, -1].max() > 0.02)
    ):
        deep, values = deep_link.deepened(
            link, np.asarray(lower.covariance(x, x)), np.random.default_rng(seed)
        )
        if len(forms) == 1 or deep.loss < link.loss:
            link, lower = deep, lower.condition(x, values)
    if stage.joint is None or link.form in ("nonlinear", "deep"):
        return _Stage(*_composed(lower, link, judged), None, (*stage.forms, link.form))
    joint = stage.joint.extended(link, y)
    emulator = joint.emulator(_posterior)
    gp, rows = cast(ExactGP | SparseGP, cast(AtLevel, emulator.latent).joint), slice(-len(y), None)
    latent = np.asarray(emulator.output.to_latent(y))
    held_out = (
        Moments(*(part[rows] for part in gp.leave_one_out()))
        if isinstance(gp, ExactGP)
        else gp.leave_one_out(joint.x[rows], latent)
    )
    return _Stage(emulator, held_out, joint, (*stage.forms, "linear"))


def fit_fidelities(
    x: np.ndarray, y: np.ndarray, levels: np.ndarray, kind: str, kernel: Kernel | None, seed: int
) -> Fit | None:
    """An emulator of the highest level. None where no cheaper level helps it."""
    inputs, order = Scaling.of(x), np.lexsort((*x.T, y))
    groups = [order[levels[order] == level] for level in np.unique(levels)]
    unit, stage = np.asarray(inputs(x)), None
    for below, rows in itertools.pairwise(groups):
        stage = stage or _first(x[below], y[below], inputs, kernel, seed)
        stage = _next(stage, float(Scaling.of(y[below]).span), unit[rows], y[rows], FORMS[kind], seed)
    if stage is None:
        return None
    words = f"{len(stage.forms) + 1} fidelities, {' then '.join(stage.forms)}"
    return Fit(
        Transformed(stage.emulator.latent, inputs, stage.emulator.output),
        words,
        groups[-1],
        stage.held_out,
        "leave-one-out",
    )
