"""Which objects a `.emu` file may hold, by the names that it knows them under.

These names, and each constructor's arguments, are the file format: changing one needs a migration.
"""

from pathlib import Path
from typing import Any

from emulant.api import (
    columns,
    components,
    controller,
    design,
    dynamics,
    fields,
    logs,
    model,
    plant_model,
    plant_verdict,
    run,
    support,
    system,
    verdict,
)
from emulant.api.linear import LinearModel
from emulant.api.saving import Saveable
from emulant.control import endings, learning, limits, mpc, objective, policies, regulator
from emulant.core import composition, emulator, transforms
from emulant.dynamics import coordinates, emulated, interface, statespace
from emulant.dynamics.linear import LinearDynamics
from emulant.errors import EmulantError
from emulant.files import emu
from emulant.gp import exact, kernels, sparse
from emulant.identification import ensemble, members, records

_TYPES: dict[str, type] = {
    "model": model.Model,
    "schema": columns.Schema,
    "column": columns.Column,
    "support": support.Support,
    "verdict": verdict.TableVerdict,
    "output_verdict": verdict.OutputVerdict,
    "transformed": transforms.Transformed,
    "scaling": transforms.Scaling,
    "output_map": transforms.OutputMap,
    "prior_mean": transforms.PriorMean,
    "stacked": emulator.Stacked,
    "exact_gp": exact.ExactGP,
    "sparse_gp": sparse.SparseGP,
    "rbf": kernels.RBF,
    "matern12": kernels.Matern12,
    "matern32": kernels.Matern32,
    "matern52": kernels.Matern52,
    "layered": kernels.Layered,
    "sheared": kernels.Sheared,
    "levels": kernels.Levels,
    "varying_noise": kernels.VaryingNoise,
    "chance": transforms.Chance,
    "composed": composition.Composed,
    "corrected": composition.Corrected,
    "at_level": composition.AtLevel,
    "field_model": fields.FieldModel,
    "basis": fields.Basis,
    "on_features": kernels.OnFeatures,
    "mixture": composition.Mixture,
    "padded_gp": exact.PaddedGP,
    "system": system.System,
    "component": components.Component,
    "closed_loop": components.ClosedLoop,
    "correction": components.Correction,
    "story": controller.Story,
    "periodic": kernels.Periodic,
    "linear": kernels.Linear,
    "constant": kernels.Constant,
    "white": kernels.White,
    "sum": kernels.Sum,
    "product": kernels.Product,
    "restricted": kernels.Restricted,
    "bent": kernels.Bent,
    "dynamics": dynamics.DynamicsModel,
    "run": run.ControlRun,
    "trial": learning.Trial,
    "trajectory": interface.Trajectory,
    "emulated_dynamics": emulated.EmulatedDynamics,
    "linear_model": LinearModel,
    "linear_dynamics": LinearDynamics,
    "coordinates": coordinates.Coordinates,
    "controller": controller.Controller,
    "actuator": limits.Actuator,
    "planner": mpc.Planner,
    "objective": objective.Objective,
    "step_cost": objective.StepCost,
    "ending": endings.Ending,
    "state_limits": limits.StateLimits,
    "control_verdict": run.ControlVerdict,
    "feedback": policies.Feedback,
    "time_varying": policies.TimeVarying,
    "own_policy": policies.OwnPolicy,
    "linear_law": policies.LinearLaw,
    "network_law": policies.NetworkLaw,
    "radial_law": policies.RadialLaw,
    "plant_model": plant_model.PlantModel,
    "channels": logs.Channels,
    "record": records.Record,
    "ensemble": ensemble.Ensemble,
    "units": ensemble.Units,
    "member": members.Member,
    "state_space": statespace.StateSpace,
    "plant_verdict": plant_verdict.PlantVerdict,
    "run_verdict": plant_verdict.RunVerdict,
    "plant_controller": design.PlantController,
    "tracking_verdict": design.TrackingVerdict,
    "regulator": regulator.Regulator,
    "observer": regulator.Observer,
    "roles": regulator.Roles,
}


def save(value: object, path: str | Path) -> None:
    emu.write(path, value, _TYPES)


def load(path: str | Path, *, like: Any = None) -> Any:
    """Open a saved model, dynamics or policy. No code from the file is run.

    Args:
        like: Where the object was made with a function, kernel or policy of your own, that function or an
            instance of that class, or a list of them. Its arrays are replaced by the saved ones.
    """
    value = emu.read(path, _TYPES, like)
    if not isinstance(value, Saveable):
        raise EmulantError(f"{path} is damaged: it holds no model, dynamics or policy. Make it anew.")
    return value
