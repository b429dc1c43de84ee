import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_rig_goes_from_logs_to_a_controller_in_c(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    printed = run(sys.executable, "-X", "utf8", EXAMPLES / "rig" / "run.py", tmp_path)
    pairs = re.findall(r"(\d+) °C wanted, ([\d.]+) °C held", printed)
    assert len(pairs) == 3
    for wanted, held in pairs:
        assert float(held) == pytest.approx(float(wanted), abs=0.6)  # the room drifts by about a degree

    run(
        sys.executable, "-m", "emulant", "simulate", "plant.emu", "second.csv", "--warmup=20", "-o", "run.csv"
    )
    table = pd.read_csv(tmp_path / "run.csv")
    assert table.temperature.between(table.temperature_low, table.temperature_high).mean() > 0.85
    run("cc", "-std=c99", "-Wall", "-Werror", "-DPOLICY_MAIN", "policy.c", "-lm")
    run("./a.out")
