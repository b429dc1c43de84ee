"""Which objects a `.emu` file may hold, by the names that it knows them under.

These names, and each constructor's arguments, are the file format: changing one needs a migration.
"""

from pathlib import Path
from typing import Any

from emulant.api.saving import Saveable
from emulant.errors import EmulantError
from emulant.files import emu

# By where they live, so that opening a file imports only what it holds.
_HOMES = {
    "column": "api.columns:Column",
    "schema": "api.columns:Schema",
    "closed_loop": "api.components:ClosedLoop",
    "component": "api.components:Component",
    "correction": "api.components:Correction",
    "controller": "api.controller:Controller",
    "story": "api.controller:Story",
    "plant_controller": "api.design:PlantController",
    "tracking_verdict": "api.design:TrackingVerdict",
    "dynamics": "api.dynamics:DynamicsModel",
    "basis": "api.fields:Basis",
    "field_model": "api.fields:FieldModel",
    "linear_model": "api.linear:LinearModel",
    "channels": "api.logs:Channels",
    "model": "api.model:Model",
    "plant_model": "api.plant_model:PlantModel",
    "plant_verdict": "api.plant_verdict:PlantVerdict",
    "run_verdict": "api.plant_verdict:RunVerdict",
    "control_verdict": "api.run:ControlVerdict",
    "run": "api.run:ControlRun",
    "support": "api.support:Support",
    "system": "api.system:System",
    "output_verdict": "api.verdict:OutputVerdict",
    "verdict": "api.verdict:TableVerdict",
    "ending": "control.endings:Ending",
    "trial": "control.learning:Trial",
    "actuator": "control.limits:Actuator",
    "state_limits": "control.limits:StateLimits",
    "planner": "control.mpc:Planner",
    "objective": "control.objective:Objective",
    "step_cost": "control.objective:StepCost",
    "feedback": "control.policies:Feedback",
    "linear_law": "control.policies:LinearLaw",
    "network_law": "control.policies:NetworkLaw",
    "own_policy": "control.policies:OwnPolicy",
    "radial_law": "control.policies:RadialLaw",
    "time_varying": "control.policies:TimeVarying",
    "observer": "control.regulator:Observer",
    "regulator": "control.regulator:Regulator",
    "roles": "control.regulator:Roles",
    "at_level": "core.composition:AtLevel",
    "composed": "core.composition:Composed",
    "corrected": "core.composition:Corrected",
    "mixture": "core.composition:Mixture",
    "stacked": "core.emulator:Stacked",
    "chance": "core.transforms:Chance",
    "output_map": "core.transforms:OutputMap",
    "prior_mean": "core.transforms:PriorMean",
    "scaling": "core.transforms:Scaling",
    "transformed": "core.transforms:Transformed",
    "coordinates": "dynamics.coordinates:Coordinates",
    "emulated_dynamics": "dynamics.emulated:EmulatedDynamics",
    "trajectory": "dynamics.interface:Trajectory",
    "linear_dynamics": "dynamics.linear:LinearDynamics",
    "state_space": "dynamics.statespace:StateSpace",
    "exact_gp": "gp.exact:ExactGP",
    "padded_gp": "gp.exact:PaddedGP",
    "product": "gp.kernels.base:Product",
    "restricted": "gp.kernels.base:Restricted",
    "sum": "gp.kernels.base:Sum",
    "constant": "gp.kernels.explicit:Constant",
    "linear": "gp.kernels.explicit:Linear",
    "varying_noise": "gp.kernels.explicit:VaryingNoise",
    "white": "gp.kernels.explicit:White",
    "levels": "gp.kernels.levels:Levels",
    "bent": "gp.kernels.maps:Bent",
    "on_features": "gp.kernels.maps:OnFeatures",
    "sheared": "gp.kernels.maps:Sheared",
    "layered": "gp.kernels.stationary:Layered",
    "matern12": "gp.kernels.stationary:Matern12",
    "matern32": "gp.kernels.stationary:Matern32",
    "matern52": "gp.kernels.stationary:Matern52",
    "periodic": "gp.kernels.stationary:Periodic",
    "rbf": "gp.kernels.stationary:RBF",
    "sparse_gp": "gp.sparse:SparseGP",
    "ensemble": "identification.ensemble:Ensemble",
    "units": "identification.ensemble:Units",
    "member": "identification.members:Member",
    "record": "identification.records:Record",
}
_TYPES = {name: f"emulant.{home}" for name, home in _HOMES.items()}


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
