import pytest

from tests.fuzz.targets import TARGETS, outcome


@pytest.mark.parametrize("target", TARGETS)
def test_damaged_input_gives_a_result_or_one_line(target, tmp_path):
    assert {outcome(target, seed, tmp_path) for seed in range(300)} == {"read", "refused"}
