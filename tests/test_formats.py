"""Files that a release saved open, whole, with the answers that it gave."""

import json

import numpy as np
import pytest
import released

ANSWERS = json.loads((released.FIXTURES / "answers-1.json").read_text())


@pytest.mark.parametrize("name", sorted(path.name[:-6] for path in released.FIXTURES.glob("*-1.emu")))
def test_a_released_file_gives_the_same_answers(name):
    answers = released.QUESTIONS[name](released.load(name))
    np.testing.assert_allclose(np.asarray(answers, float), ANSWERS[name], rtol=1e-5, atol=1e-9)
