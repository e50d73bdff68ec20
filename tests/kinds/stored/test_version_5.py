import json

import pytest

import tta4sr
from tests.kinds.stored.make_version_5 import FOLDER, OLDER, answers


def test_a_stored_policy_keeps_its_fallbacks_its_working_copy_and_its_watch(tmp_path):
    stored, expected = (
        json.loads((FOLDER / name).read_text()) for name in ("policy/policy.json", "answers.json")
    )
    assert stored["format_version"] == 5 and stored["watch"]["record"]
    assert expected[0] != expected[1] != expected[2]
    given = {"model": OLDER / "model", "input": OLDER / "log.csv"}
    tta4sr.refresh(**given, policy=FOLDER / "policy", out=tmp_path / "today")
    assert json.loads((tmp_path / "today/policy.json").read_text())["watch"] == stored["watch"]
    # Another kind of CPU rounds the copy's last steps otherwise.
    for policy, tolerance in (FOLDER / "policy", 1e-4), (tmp_path / "today", 1e-2):
        assert answers(policy) == [pytest.approx(one, abs=tolerance) for one in expected]
