import json

import polars as pl
import pytest

from tta4sr import storage, sweep
from tta4sr.commands import running

OWN = "tests.commands.own_operators.latest"
SPACE = {"operators": {OWN: {"keep": [1, 3, 13]}, "crop": {"ratio": [0.2, 0.8]}}, "m": [2, 5]}


def test_per_operator_with_a_failing_trial_and_an_interruption(
    ray_head, shop, tmp_path, monkeypatch
):
    (tmp_path / "space.yaml").write_text(json.dumps(SPACE))
    given = {"dataset": shop.dataset, "model": shop.model, "space": tmp_path / "space.yaml"}
    given |= {"out": tmp_path / "run", "per_operator": True, "max_users": 500, "seeds": 1}
    trials = ".run.partial/*/work/trials/"
    run_evaluation, seen = running.run_evaluation, []

    def interrupted_once(job, actors):
        files = tmp_path.glob(f"{trials}*.json")
        seen.append({file.name: json.loads(file.read_text()) for file in files})
        if len(seen) == 1:
            raise KeyboardInterrupt
        return run_evaluation(job, actors)

    monkeypatch.setattr(running, "run_evaluation", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        sweep(**given)
    assert not (tmp_path / "run").exists()
    lost = min(seen[0])
    next(tmp_path.glob(trials + lost)).unlink()
    metrics = sweep(**given, actors=1)

    first, second = seen
    assert len({outcome["worker"] for outcome in first.values()}) <= 2 < len(first)  # reused
    assert [name for name in first if first[name] != second[name]] == [lost]
    (failed,) = [t for t in metrics["validation"]["trials"] if t["status"] == "failed"]
    assert failed["policy"] == f"{OWN}:keep=13" and "unlucky" in metrics["notes"][-1]
    assert metrics["counts"]["users"] == 500
    roles = ", ".join(pl.read_csv(tmp_path / "run" / "results.csv")["role"]).split(", ")
    assert {OWN, "crop", "none", "control"} <= set(roles)
    assert r"own\_operators" in (tmp_path / "run" / "results.tex").read_text()


def test_a_trial_that_cannot_write_ends_the_sweep_instead_of_losing(shop, tmp_path, monkeypatch):
    def full(location, value):
        raise OSError("No space left on device")

    monkeypatch.setattr(storage, "write_json", full)
    with pytest.raises(OSError, match="No space left"):
        sweep(dataset=shop.dataset, model=shop.model, out=tmp_path / "run", actors=0)
