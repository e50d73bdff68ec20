"""The tables travel beside policy.json, and are only a cache of what the weights give."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import tta4sr
from tests.commands.helpers import read_ranks
from tta4sr import Recommender
from tta4sr.data.dataset import Dataset
from tta4sr.inference.loaded_tables import LoadedTables
from tta4sr.policy.text import Policy

pytestmark = pytest.mark.xdist_group("answers")
SPACE = {"operators": {"singles": {}}, "model_blend": ["forward", "backward", "cosine", "prior"]}


@pytest.fixture(scope="module")
def views(shop, tmp_path_factory):
    folder, before = tmp_path_factory.mktemp("views"), sorted(Path(shop.model).iterdir())
    (folder / "space.yaml").write_text(json.dumps(SPACE))
    given = {"dataset": shop.dataset, "model": shop.model, "space": folder / "space.yaml"}
    metrics = tta4sr.sweep(**given, out=folder / "run", seeds=1, actors=0)
    assert sorted(Path(shop.model).iterdir()) == before
    data = Dataset.open(shop.dataset)
    cases, ids = data.requests("test", 0, 200), data.item_ids
    return SimpleNamespace(
        run=folder / "run",
        rows={role: row for row in metrics["policies"] for role in row["roles"]},
        histories=[[ids[item] for item in items] for items in cases.histories.to_lists()],
        targets=dict(zip(cases.user_ids.to_pylist(), (ids[n] for n in cases.targets), strict=True)),
    )


def test_views_are_tuned_with_a_control_that_augments_nothing(views):
    blend, control = (Policy.parse(views.rows[role]["policy"]) for role in ("views", "priors"))
    assert blend.augments and not control.augments and not blend.evidence + control.evidence
    assert views.rows["views"]["ndcg_at_10"] > views.rows["operator"]["ndcg_at_10"]


def test_a_refreshed_or_logged_policy_serves_its_ranks_from_the_file(
    shop, views, tmp_path, monkeypatch
):
    import mlflow

    monkeypatch.setattr(LoadedTables, "build", Mock(side_effect=AssertionError))
    given = {"model": shop.model, "policy": views.run}
    tta4sr.refresh(**given, input=shop.log, out=tmp_path / "fresh")
    lists = Recommender.load(shop.model, tmp_path / "fresh").recommend(views.histories, 200)
    ranks = read_ranks(views.run).filter(policy=views.rows["chosen"]["policy"])
    ranks = dict(ranks.select("user_id", "rank").iter_rows())
    pairs = zip(views.targets.items(), lists, strict=True)
    assert sum(found.items.index(item) + 1 != ranks[user] for (user, item), found in pairs) <= 2
    logged = Path(mlflow.artifacts.download_artifacts(tta4sr.log_model(**given)))
    assert (logged / "data/bundle/answers.safetensors").exists()


def test_without_the_file_or_for_other_weights_the_tables_are_computed(shop, views, tmp_path):
    def items(model, policy):
        found = Recommender.load(model, policy, force=True).recommend(views.histories[:9])
        return [one.items for one in found]

    stored, text = views.run, views.rows["chosen"]["policy"]
    assert items(shop.model, text) == items(shop.model, stored)
    other = tmp_path / "other"
    tta4sr.train(dataset=shop.dataset, out=other, width=16, depth=1, epochs=1, workers=0)
    assert items(other, text) == items(other, stored) != items(shop.model, stored)

    torn = shutil.copytree(stored, tmp_path / "torn") / "answers.safetensors"
    whole = torn.read_bytes()
    for damaged in whole[:-9], whole[:-9] + b"\xff" * 9:
        torn.write_bytes(damaged)
        assert items(shop.model, torn.parent) == items(shop.model, stored)
    torn.unlink()
    assert items(shop.model, torn.parent) == items(shop.model, stored)
