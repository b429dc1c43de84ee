"""Every feature's time: through its command, cold and with compiled code kept; and warm, in Python.

Each runs at a usual size and at ten times that, on inputs that nothing was tuned to.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import clean_environment, parser, warm_time

import emulant

SPACE = dict.fromkeys("abcde", (0, 1))


def friedman(a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def table(rows: int) -> pd.DataFrame:
    runs = emulant.design(SPACE, rows)
    return runs.assign(y=friedman(**runs) + 0.1 * np.random.default_rng(0).normal(size=rows))


def commands(folder: Path) -> None:
    table(100).to_csv(folder / "runs.csv", index=False)
    table(10_000).to_csv(folder / "many.csv", index=False)
    table(12).drop(columns=["d", "e"]).to_csv(folder / "lab.csv", index=False)
    inputs = "".join(f"{name} = {{ low = 0, high = 1 }}\n" for name in SPACE)
    (folder / "s.toml").write_text(f'[inputs]\n{inputs}[outputs]\ny = {{ goal = "minimize" }}')

    def timed(cache: str, *arguments: str) -> float:
        environment, start = (
            clean_environment() | {"JAX_COMPILATION_CACHE_DIR": os.fspath(folder / cache)},
            time.perf_counter(),
        )
        subprocess.run(
            [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, check=True
        )
        return time.perf_counter() - start

    baseline = min(timed("", "-c", "import jax") for _ in range(3))
    print(f"{'import jax':44} {baseline:5.1f} s")
    lines = [
        "fit runs.csv --target y -o m.emu",
        "predict m.emu many.csv",
        "explain m.emu",
        "calibrate m.emu lab.csv",
    ]
    lines += ["report m.emu", "export m.emu -o m.c", "tell s.toml runs.csv", "ask s.toml", "trials s.toml"]
    for line in lines:
        cold, *kept = (
            timed(line.split()[0], "-m", "emulant", *line.split()) for _ in range(2 + line.startswith("ask"))
        )
        print(
            f"{line:44} {cold:5.1f} s cold, {kept[-1]:5.1f} s again: {kept[-1] / baseline:.1f} imports"
            " of JAX",
            flush=True,
        )


def calls(rows: int) -> dict[str, Callable[[], Any]]:
    runs, test = table(rows), table(100 * rows)
    x, y, level = runs[list(SPACE)], runs["y"], np.arange(rows) % 5 == 0
    model = emulant.fit(x, y, kernel="matern52", verbose=False)
    system = emulant.System({"inner": model, "outer": lambda y: y**2})
    study = emulant.Study(space=SPACE, outputs={"y": {"goal": "minimize"}})
    study.tell(runs)
    study.ask()  # from here on, some trials are pending
    fits = {
        kind: lambda kind=kind: emulant.fit(x, y, model=kind, verbose=False)
        for kind in ("exact", "svgp", "deep")
    }
    return {f"fit, {kind}": job for kind, job in fits.items()} | {
        "fit, two fidelities": lambda: emulant.fit(x, y + level * x["a"], fidelity=level, verbose=False),
        "predict 100 times the rows": lambda: model.predict(test),
        "ask": study.ask,
        "sobol_indices": lambda: emulant.sobol_indices(model),
        "propagate": lambda: emulant.propagate(model).mean,
        "integrate": lambda: emulant.integrate(model),
        "optimize": lambda: emulant.optimize(model, minimize="y"),
        "a system's predict, 1,000 rows": lambda: system.predict(test[:1000]),
        "report": lambda: model.plot().html,
    }


def sliders() -> None:
    """From a slider's move to its redrawn charts, in headless Chromium on the same cores as the server."""
    import shutil

    from playwright.sync_api import sync_playwright

    server = subprocess.Popen(
        [sys.executable, "-m", "emulant", "playground", "--port=0"], stdout=subprocess.PIPE, text=True
    )
    moves = """async (name) => {
        const slider = document.querySelector(`[name="${name}"]`), start = performance.now();
        for (let step = 0; step < 30; step++) {
            values()[name] = +slider.min + ((slider.max - slider.min) * step) / 30;
            await refresh();
            await new Promise(requestAnimationFrame);
        }
        return 30e3 / (performance.now() - start);
    }"""
    try:
        address = server.stdout.readline().split()[4]
        with sync_playwright() as driver:
            browser = driver.chromium.launch(
                executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
            )
            page = browser.new_page()
            for lesson, name in (
                ("simulation", "taxis"),
                ("emulation", "lengthscale"),
                ("sandbox", "input b"),
            ):
                page.goto(f"{address}/#{lesson}")
                if lesson == "sandbox":
                    content = table(200).to_csv(index=False).encode()
                    page.get_by_label("Table").set_input_files(
                        {"name": "t.csv", "mimeType": "text/csv", "buffer": content}
                    )
                if lesson != "simulation":
                    page.get_by_role(
                        "button", name="Fit" if lesson == "sandbox" else "Run this fleet", exact=True
                    ).click()
                page.locator(f'[name="{name}"]').wait_for()
                page.wait_for_timeout(1500)
                print(f"{lesson}: {[page.evaluate(moves, name) for _ in range(2)][1]:.0f} answers a second")
    finally:
        server.kill()


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("jobs", nargs="+", choices=["commands", "calls", "sliders"])
    jobs = options.parse_args().jobs
    warnings.simplefilter("ignore")
    if "commands" in jobs:
        with tempfile.TemporaryDirectory() as folder:
            commands(Path(folder))
    if "calls" in jobs:
        usual, larger = calls(100), calls(1000)
        for name in usual:
            print(
                f"{name:32} {warm_time(usual[name], 0)[0]:7.3f} s at 100 rows,"
                f" {warm_time(larger[name], 0)[0]:7.3f} s at 1,000",
                flush=True,
            )
    if "sliders" in jobs:
        sliders()
