"""Whole sweeps over planted cases: the headline names what helps, and nothing else."""

import pytest

from tests.search import planted
from tta4sr.policy.text import Policy
from tta4sr.search.space import Space
from tta4sr.tracking.tracker import Tracker

EVIDENCE_ALONE = "Ship the policy: evidence from the log beats this model, and adding the model "
CASES = {
    "only views help": ({"older": 0.6}, "Ship the policy: TTA helps this model.", "Yes."),
    "views help beside the model's own scores": (
        {"older": 0.5, "secret": 0.15, "users": 3000},
        "Ship the policy: TTA helps this model.",
        "Yes.",
    ),
    "only evidence helps": (
        {"public": 0.4, "secret": 0.4},
        "Ship the policy: evidence from the log helps this model.",
        "No",
    ),
    "both help": (
        {"public": 0.4, "older": 0.5},
        "Ship the policy: TTA and evidence from the log both help this model.",
        "Yes.",
    ),
    "the model knows nothing": (
        {"public": 0.4, "sign": 0},
        EVIDENCE_ALONE + "gains nothing measurable.",
        "No",
    ),
    "the model harms": (
        {"public": 0.4, "secret": 0.2, "sign": -1},
        EVIDENCE_ALONE + "makes it worse.",
        "No",
    ),
    "nothing helps": (
        {"secret": 0.5},
        "Keep the model as it is: nothing that was tried on it helps enough to ship.",
        "No",
    ),
}


@pytest.fixture(autouse=True)
def no_tracking(monkeypatch):
    """Recording a sweep takes longer than these sweeps do."""
    monkeypatch.setattr("tta4sr.tracking.recorder.record_run", lambda _: Tracker())


@pytest.mark.parametrize("split", ["last", pytest.param("replay", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CASES)
def test_the_headline_says_what_helps(tmp_path, case, split):
    plant, headline, answer = CASES[case]
    metrics = planted.swept(tmp_path, split=split, **plant)
    assert metrics["verdict"][0].startswith(headline)
    assert metrics["decision"] == headline[:4].lower()
    assert metrics["summary"]["tta"].startswith(answer)
    assert "views make it worse" not in metrics["summary"]["tta"]
    assert case != "the model harms" or "sign turned" in " ".join(metrics["verdict"])
    for row in metrics["policies"]:
        assert all(part.weight > 0 for part in Policy.parse(row["policy"]).operators)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["only views help", "only evidence helps", "nothing helps"])
def test_the_models_further_parts_take_no_credit_that_is_not_theirs(tmp_path, case):
    plant, headline, _ = CASES[case]
    space = planted.SPACE | {"model_blend": Space.read("default").model_blend}
    assert planted.swept(tmp_path, space=space, **plant)["verdict"][0].startswith(headline)
