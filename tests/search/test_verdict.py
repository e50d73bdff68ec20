"""Whole sweeps over planted cases: the headline names what helps, and nothing else."""

import json

import pytest

from tests.search import planted
from tta4sr import InputError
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
        "Keep the model as it is: nothing that was tried helps the model enough to ship.",
        "No",
    ),
}


def on_last_items(headline):
    return f"Run a replay before you decide. On this split, {headline.partition(': ')[2]}"


@pytest.fixture(autouse=True)
def no_tracking(monkeypatch):
    """Recording a sweep takes longer than these sweeps do."""
    monkeypatch.setattr("tta4sr.workflows.sweep.record_run", lambda _: Tracker())


@pytest.mark.parametrize("split", ["last", pytest.param("replay", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CASES)
def test_the_headline_says_what_helps(tmp_path, case, split):
    plant, headline, answer = CASES[case]
    metrics = planted.swept(tmp_path, split=split, **plant)
    assert metrics["verdict"][0].startswith(
        on_last_items(headline) if split == "last" else headline
    )
    assert metrics["decision"] == headline[:4].lower()
    assert metrics["summary"]["tta"].startswith(answer)
    assert "views make it worse" not in metrics["summary"]["tta"]
    assert case != "the model harms" or "sign turned" in " ".join(metrics["verdict"])
    for row in metrics["policies"]:
        policy = Policy.parse(row.get("runs_policy") or row["policy"])
        assert all(part.weight > 0 for part in policy.operators)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["only views help", "only evidence helps", "nothing helps"])
def test_the_models_further_parts_take_no_credit_that_is_not_theirs(tmp_path, case):
    plant, headline, _ = CASES[case]
    space = planted.SPACE | {"model_blend": Space.read("default").model_blend}
    metrics = planted.swept(tmp_path, space=space, **plant)
    assert metrics["verdict"][0].startswith(on_last_items(headline))


@pytest.mark.parametrize(
    ("plant", "folder"), [({"again": 0.6}, "rejected"), ({"public": 0.6}, "evidence")]
)
def test_the_test_vetoes_a_policy_that_it_finds_worse(tmp_path, plant, folder):
    """Validation rewards the log. Then users turn to what only the model knows."""
    given = {"split": "replay", "keep_seen": None, "in_test": {"secret": 0.9}}
    metrics = planted.swept(tmp_path, users=600, **given, **plant)
    rows = {role: row for row in metrics["policies"] for role in row["roles"]}
    summary, rejected, run = metrics["summary"], rows["rejected"], tmp_path / "run"
    assert (metrics["decision"], metrics["chosen"], summary["choice"]) == ("keep", "none", "none")
    assert summary["headline"].startswith("Keep the model as it is: the policy beat the model on")
    assert f"finds it worse (N@10 {rejected['ndcg_at_10']:.4f}" in summary["headline"]
    stored = json.loads((run / "policy.json").read_text())
    assert stored["policy"] == "none" and rows["chosen"] is rows["none"]
    assert stored["keep_seen"] == rows["none"]["keep_seen"] == metrics["keep_seen"]
    assert rejected["stored"] == f"finalists/{folder}"
    assert rejected["policy"] in (run / rejected["stored"] / "policy.json").read_text()
    assert "(rejected)" in (run / "report.html").read_text()


def test_few_requests_do_not_show_that_nothing_helps(tmp_path):
    metrics = planted.swept(tmp_path, users=120, secret=0.5, split="replay")
    needed = metrics["validation"]["held_back_users_needed"]
    assert metrics["decision"] == "keep" and needed >= 500
    assert "too few requests to tell" in metrics["verdict"][0]
    assert f"has 60 to confirm a gain on, and about {needed:,} would do" in metrics["verdict"][0]
    assert metrics["summary"]["tta"].startswith("Too few requests to tell.")


def test_a_failed_blend_leaves_the_earlier_verdict(tmp_path, monkeypatch):
    def files():
        return {file: file.read_bytes() for file in tmp_path.glob("run/**/*") if file.is_file()}

    def fail(*_):
        raise MemoryError("no room")

    planted.swept(tmp_path, users=200, public=0.5)
    before = files()
    monkeypatch.setattr("tta4sr.search.worker.fit_weights", fail)
    with pytest.raises(InputError, match=r"no decision, .*MemoryError: no room"):
        planted.swept(tmp_path, users=200, public=0.5)
    assert files() == before
