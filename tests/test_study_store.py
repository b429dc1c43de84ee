"""A study's database and its search memory, as stored formats."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pandas as pd
import pytest

from emulant import Study

FIXTURES = Path(__file__).parent / "fixtures" / "studies"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())


def connected(file, **options):
    return contextlib.closing(sqlite3.connect(file.with_suffix(".db"), isolation_level=None, **options))


def restored(name, folder):
    """Each fixture was saved, with its answers, by the release that had its schema."""
    file = Path(shutil.copy(FIXTURES / f"{name.rpartition('-')[0]}.toml", folder))
    with connected(file) as connection:
        connection.executescript((FIXTURES / f"{name}.sql").read_text())
    return file


@pytest.mark.parametrize("name", EXPECTED)
def test_a_released_study_opens_whole_and_goes_on_as_it_would_have(name, tmp_path):
    expected, study = EXPECTED[name], Study(restored(name, tmp_path))
    result = study.result()
    pd.testing.assert_frame_equal(result.trials, pd.DataFrame(expected["trials"]), check_exact=True)
    assert list(result.front["trial"]) == expected["front"]
    assert (result.fun, result.advice) == (expected["fun"], expected["advice"])
    assert study.ask().to_dict("records") == [pytest.approx(expected["next"], abs=1e-5)]
