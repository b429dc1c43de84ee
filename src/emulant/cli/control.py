"""`emulant control`."""

import contextlib
import itertools
import pkgutil
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import emulant
from emulant.cli.common import (
    AsJson,
    Seed,
    check_output,
    keep_compilations,
    print_json,
    save_or_rescue,
    saved_line,
    show_fit,
)
from emulant.cli.logs import load_plant
from emulant.errors import EmulantError

_EPISODES = 10
_DESIGN_OPTIONS = ("env_id", "task", "previous", "output", "seed", "as_json")


def control(
    context: typer.Context,
    env_id: Annotated[
        str | None,
        typer.Argument(
            metavar="PLANT",
            help="A Gymnasium id, such as Pendulum-v1, or a plant.emu from `emulant identify`.",
        ),
    ] = None,
    task: Annotated[
        Path | None, typer.Option(help="For a plant.emu: references, weights and limits, in TOML.")
    ] = None,
    previous: Annotated[
        Path | None, typer.Option("--from", help="For a plant.emu: an earlier policy to start from.")
    ] = None,
    factory: Annotated[
        str | None, typer.Option(help="module:callable that makes your own plant, in place of an id.")
    ] = None,
    trials: Annotated[int, typer.Option(min=1, help="Episodes to learn from, the first included.")] = 5,
    steps: Annotated[
        int | None, typer.Option(min=1, help="The most steps in a trial; by default, the plant's own.")
    ] = None,
    method: Annotated[str, typer.Option(help="pilco, gps or mpc.")] = "pilco",
    cost: Annotated[
        str | None,
        typer.Option(help="module:function of (observation, action); by default the reward is learned."),
    ] = None,
    angle: Annotated[
        list[int] | None, typer.Option(help="The position of an observation in radians. Repeat for several.")
    ] = None,
    history: Annotated[
        int | None, typer.Option(min=0, help="Past steps in the state; by default, found from the data.")
    ] = None,
    policy: Annotated[str, typer.Option(help="network, rbf or linear.")] = "network",
    action_limit: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="Bounds on every action, inside the plant's own."),
    ] = None,
    rate_limit: Annotated[
        float | None, typer.Option(help="The most that an action may change in a step.")
    ] = None,
    state_limit: Annotated[
        list[str] | None,
        typer.Option(
            metavar="INDEX:LOW:HIGH",
            help="Bounds on an observation; leave an end empty for none. Repeat for several.",
        ),
    ] = None,
    probability: Annotated[float, typer.Option(help="That an episode stays within the state limits.")] = 0.95,
    physics: Annotated[
        str | None,
        typer.Option(help="module:function giving a rough next observation from (observation, action)."),
    ] = None,
    simulator: Annotated[
        str | None, typer.Option(help="A cheap stand-in for the plant: a Gymnasium id, or module:callable.")
    ] = None,
    model: Annotated[str, typer.Option(help="Of the dynamics: sparse, exact, svgp or deep.")] = "sparse",
    evaluate: Annotated[
        int | None, typer.Option(min=0, help=f"Fresh episodes to score on: {_EPISODES}, or 0 with --factory.")
    ] = None,
    resume: Annotated[Path | None, typer.Option(help="The trials that a stopped run kept.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Where to save the policy (.emu).")
    ] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Learn a controller from a few trials, and score it; or design one on an identified plant."""
    if task or previous or str(env_id).lower().endswith(".emu"):
        _design(context, env_id, task, previous, output, seed, as_json)
        return
    if (env_id is None) == (factory is None):
        raise EmulantError(
            "Name one plant: a Gymnasium id, such as Pendulum-v1, or --factory module:callable."
        )
    check_output(output, resume)
    keep_compilations()
    from emulant.api.task import make_environment

    episodes = evaluate if evaluate is not None else 0 if factory else _EPISODES
    # Whatever the user's plant prints is progress, not the result.
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        options: dict[str, Any] = {
            "physics": physics and _imported("--physics", physics),
            "state_limits": dict(map(_state_limit, state_limit or ())),
            "simulator": (
                _imported("--simulator", simulator)() if simulator and ":" in simulator else simulator
            ),
            "model": model,
            "cost": cost and _imported("--cost", cost),
            "resume": resume and emulant.load(resume),
        }
        env = _imported("--factory", factory)() if factory else make_environment(str(env_id))
        stack.callback(getattr(env, "close", lambda: None))
        try:
            run = emulant.learn_controller(
                env,
                trials=trials,
                steps=steps,
                method=method,
                angles=angle or (),
                history=history,
                policy=policy,
                action_limits=action_limit,
                rate_limit=rate_limit,
                probability=probability,
                seed=seed,
                **options,
            )
        except BaseException as error:
            _keep_trials(getattr(error, "run", None), output)
            raise
        assert run.policy is not None
        if output is not None:
            save_or_rescue(run.policy, output)
        if episodes:
            print(f"Scoring on {episodes} more episodes, which the policy does not learn from.")
        returns = run.policy.evaluate(env, episodes, seed=seed) if episodes else None
    _show(run, returns, output, as_json)


def _design(
    context: typer.Context,
    plant: str | None,
    task: Path | None,
    previous: Path | None,
    output: Path | None,
    seed: int,
    as_json: bool,
) -> None:
    if plant is None or task is None:
        raise EmulantError(
            "A design on logs needs both a plant and a task: emulant control plant.emu --task task.toml."
        )
    for option in context.command.params:
        if option.name not in _DESIGN_OPTIONS and context.params[str(option.name)] not in (
            option.default,
            (),
            [],
        ):
            raise EmulantError(
                f"{option.opts[0]} is for learning from trials. On an identified plant, the task file holds"
                " the settings."
            )
    check_output(output, Path(plant), task)
    keep_compilations()
    policy = emulant.design_controller(
        load_plant(Path(plant)), task, previous=emulant.load(previous) if previous else None, seed=seed
    )
    show_fit(policy, output, "policy", as_json, observations=policy.observations, actions=policy.actions)


def _state_limit(text: str) -> tuple[int, tuple[float | None, float | None]]:
    try:
        index, low, high = text.split(":")
        return int(index), (float(low) if low else None, float(high) if high else None)
    except ValueError as error:
        raise EmulantError(
            f"--state-limit {text} is not INDEX:LOW:HIGH. Write it like 0:-1.5:1.5, or 2::8."
        ) from error


def _imported(option: str, name: str) -> Any:
    if "" not in sys.path:
        sys.path.append("")  # the working folder, after everything installed
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise EmulantError(
            f"{option} {name}: {error}. Give module:function, with module.py in this folder or installed."
        ) from error
    if not callable(found):
        raise EmulantError(f"{option} {name} cannot be called. Give module:function.")
    return found


def _keep_trials(run: Any, output: Path | None) -> None:
    if run is None or not run.trials:
        return
    names = (
        (output or Path("control")).with_suffix(f".trials{number or ''}.emu") for number in itertools.count()
    )
    path = next(name for name in names if not name.exists())
    save_or_rescue(type(run)(run.trials), path)
    print(f"The {len(run.trials)} trials so far are in {path}. Carry on with --resume {path}.")


def _show(run: Any, returns: Any, output: Path | None, as_json: bool) -> None:
    history = run.history
    steps = int(history["steps"].sum())
    scores = (
        returns
        if returns is None
        else {
            "episodes": len(returns),
            "mean_return": returns.mean(),
            "sd": returns.std(),
            "returns": returns.tolist(),
        }
    )
    if as_json:
        print_json(
            {
                "trials": history.to_dict("records"),
                "steps": steps,
                "evaluation": scores,
                "verdict": run.verdict.to_dict(),
                "file": output and str(output),
            }
        )
        return
    print(f"Learned a controller from {len(history)} trials ({steps:,} steps).", run.verdict, sep="\n")
    if returns is not None:
        print(
            f"Mean return {returns.mean():.5g} over {len(returns)} fresh episodes (worst {returns.min():.5g},"
            f" best {returns.max():.5g})."
        )
    print(saved_line(output, "policy"))
