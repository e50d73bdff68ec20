"""A kind of evidence from one file outside the package, through every command."""

import json
from collections import Counter
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from tests import toy
from tests.commands.helpers import ROOT, read_ranks
from tests.data.helpers import sequences
from tests.inference.test_against_plain import TINY, all_scores
from tta4sr import Events, InputError, Recommender, evaluate, recommend, refresh, sweep
from tta4sr.data.dataset import Dataset
from tta4sr.inference.engine import Engine
from tta4sr.parts.evidence.index import Index
from tta4sr.policy.text import Policy

OWN = "tests.evidence.own_kinds"
COMPANION = f"{OWN}.Companion"


def engine_for(text, budget=None):
    """Item n is followed by n + 1 a day later, and first sells on day n."""
    model, first = toy.model(), np.arange(toy.ITEMS - 1)
    items = np.stack([first, first + 1], 1).ravel()
    events = Events(first.repeat(2), items, items * 86_400 * 10**9, model.catalogue.ids.to_pylist())
    return Engine(model, budget, Index.build(events, Policy.parse(text).sources))


@pytest.mark.parametrize("budget", [None, TINY])
def test_settings_reach_build_and_score(budget):
    text = f"{COMPANION}:bonus=3,weight=2+{COMPANION}:days=0.5+{COMPANION}"
    engine = engine_for(text, budget)
    assert list(engine.tables.evidence) == [f"{COMPANION} days=5.0", f"{COMPANION} days=0.5"]
    scores = all_scores(engine, [[n] * (n + 1) for n in range(9)], text)
    assert scores.tolist() == (7 * np.eye(9, toy.ITEMS, 1)).tolist()


def test_the_documented_kind(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "policies.md").read_text()
    (tmp_path / "my_evidence.py").write_text(page.split("```python")[2].split("```")[0])
    monkeypatch.syspath_prepend(tmp_path)
    text = "my_evidence.SameSeason:days=2"
    scores = all_scores(engine_for(text), [[3, 20]], text)
    assert scores[0, 18:23].tolist() == [-1, -0.5, 0, -0.5, -1]


def test_eval_on_ray_builds_it_from_the_training_rows(ray_head, shop, tmp_path):
    text = f"{COMPANION}:days=999"
    evaluate(dataset=shop.dataset, model=shop.model, tta=text, out=tmp_path / "run", actors=1)
    dataset = Dataset.open(shop.dataset)
    rows = sequences(dataset)
    pairs = Counter(pair for row in rows.values() for pair in pairwise(row[:-2]))

    def companion(item):
        return max(dataset.item_ids, key=lambda other: pairs[item, other])

    hits = {user for user, row in rows.items() if companion(row[-2]) == row[-1]}
    assert len(hits) > 50
    assert set(read_ranks(tmp_path / "run").filter(rank=1)["user_id"]) == hits


def test_a_sweep_chooses_it_and_refresh_and_serving_carry_it(shop, tmp_path):
    (tmp_path / "space.yaml").write_text(json.dumps({"blend": [COMPANION]}))
    given = {"model": shop.model, "actors": 0}
    run, fresh = tmp_path / "run", tmp_path / "fresh"
    metrics = sweep(**given, dataset=shop.dataset, space=tmp_path / "space.yaml", out=run)
    assert COMPANION in metrics["chosen"] and COMPANION in (run / "report.html").read_text()

    rows = sequences(Dataset.open(shop.dataset))
    found = Recommender.load(shop.model, run).recommend([row[:-1] for row in rows.values()], 1)
    hits = {user for user, top in zip(rows, found, strict=True) if top.items == rows[user][-1:]}
    first = read_ranks(run).filter(policy=metrics["chosen"], seed=0, rank=1)
    assert hits == set(first["user_id"]) and len(hits) > 50

    latest, new = "synthetic-item-3", "synthetic-item-199"
    log = [
        f"u{n},{item},{1_800_000_000 + at}"
        for n in range(9)
        for at, item in enumerate([latest, new])
    ]
    (tmp_path / "now.csv").write_text(
        "\n".join(["user,item,time", *log, f"live,{latest},1800000009"])
    )
    refresh(model=shop.model, policy=run, input=tmp_path / "now.csv", out=fresh, force=True)
    before, after = (
        Recommender.load(shop.model, p).recommend([[latest]], 200)[0] for p in (run, fresh)
    )
    assert after.items.index(new) < before.items.index(new)
    recommend(**given, policy=fresh, input=tmp_path / "now.csv", out=tmp_path / "top.parquet")
    top = pl.read_parquet(tmp_path / "top.parquet").filter(user_id="live")
    assert top["item_id"].to_list() == after.items[:10]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Broken:stage=raises", "build raised KeyError: 'no such column'"),
        ("Broken:stage=bare", "must return a dict"),
        ("Broken:stage=list", "table must be a NumPy array"),
        ("Broken:stage=short", "for all 40 of events.item_ids"),
        ("Broken:result=other", "score raised KeyError"),
        ("Broken:result=nan", "gave NaN"),
        ("Broken:result=short", "must return a tensor"),
        ("Broken:result=array", "must return a tensor"),
        ("Companion:average=logits", "unknown .* parameter 'average'"),
        ("Clashing", "days is a parameter of both"),
        ("np.ndarray", "nor a subclass of tta4sr.Evidence"),
    ],
)
def test_a_mistake_names_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        all_scores(engine_for(f"{OWN}.{text}"), [[1]], f"{OWN}.{text}")


def test_a_kind_that_the_index_lacks_is_named():
    with pytest.raises(InputError, match=r"trend needs an evidence index .* `tta4sr refresh`"):
        all_scores(engine_for("popularity"), [[1]], "trend")
