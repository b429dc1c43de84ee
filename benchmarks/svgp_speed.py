"""SVGP on many noisy rows of Hartmann-6: time, memory, and how long GPyTorch takes to be as likely."""

import json
import resource
import sys
import time

import numpy as np
from harness import in_process, parser
from simulators import SIMULATORS


def likelihood(truth: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> float:
    return float(-np.mean(np.log(2 * np.pi * sd**2) + ((truth - mean) / sd) ** 2) / 2)


def ours(rows: int) -> list[float]:
    """Cold, compilation included."""
    import emulant

    x, y, test, truth = SIMULATORS["hartmann"].runs(rows, 1000)
    start = time.perf_counter()
    model = emulant.fit(x, y, model="svgp", verbose=False)
    seconds, prediction = time.perf_counter() - start, model.predict(test)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    return [seconds, likelihood(truth, prediction.mean, prediction.sd), peak]


def gpytorch(rows: int, wanted: float, limit: float) -> list[float]:
    """Its tutorial's natural-gradient SVGP, in float32, with 512 inducing points. Scoring is not timed."""
    import gpytorch as gp
    import torch

    x, y, test, truth = SIMULATORS["hartmann"].runs(rows, 1000)
    inputs, outputs, test = (
        torch.tensor(part, dtype=torch.float32) for part in (x, (y - y.mean()) / y.std(), test)
    )

    class Model(gp.models.ApproximateGP):
        def __init__(self) -> None:
            posterior = gp.variational.NaturalVariationalDistribution(512)
            super().__init__(gp.variational.VariationalStrategy(self, inputs[:512].clone(), posterior))
            self.level, self.kernel = (
                gp.means.ConstantMean(),
                gp.kernels.ScaleKernel(gp.kernels.RBFKernel(ard_num_dims=6)),
            )

        def forward(self, x: torch.Tensor) -> gp.distributions.MultivariateNormal:
            return gp.distributions.MultivariateNormal(self.level(x), self.kernel(x))

    model, noise = Model(), gp.likelihoods.GaussianLikelihood()
    bound = gp.mlls.VariationalELBO(noise, model, rows)
    optimisers = (
        gp.optim.NGD(model.variational_parameters(), rows, lr=0.1),
        torch.optim.Adam([*model.hyperparameters(), *noise.parameters()], lr=0.01),
    )
    seconds, best = 0.0, -np.inf
    while best < wanted and seconds < limit:
        start = time.perf_counter()
        for batch in torch.randint(rows, (50, 1024)):
            bound.zero_grad()
            (-bound(model(inputs[batch]), outputs[batch])).backward()
            for optimiser in optimisers:
                optimiser.step()
        seconds += time.perf_counter() - start
        with torch.no_grad():
            parts = [noise(model(part)) for part in test.split(1000)]
        mean, sd = (
            torch.cat([getattr(part, name) for part in parts]).numpy() * y.std()
            for name in ("mean", "stddev")
        )
        best = max(best, likelihood(truth, mean + y.mean(), sd))
    return [seconds, best]


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--rows", type=int, default=1_000_000)
    arguments = options.parse_args()
    if arguments.worker:
        name, rows, *more = arguments.worker
        print(json.dumps({"ours": ours, "gpytorch": gpytorch}[name](int(rows), *map(float, more))))
    else:
        seconds, reached, peak = in_process(sys.executable, __file__, "ours", arguments.rows)
        print(f"emulant: log-likelihood {reached:.3f} in {seconds:.1f} s, peak {peak:.0f} MB", flush=True)
        if arguments.peers:
            taken, best = in_process(
                arguments.peers, __file__, "gpytorch", arguments.rows, reached, 2.5 * seconds
            )
            print(f"GPyTorch: {best:.3f} in {taken:.1f} s, stopped on reaching ours or at 2.5 times our time")
