"""What is replayed is what is served."""

import json
import shlex
import shutil
from datetime import UTC, datetime

import pandas as pd
import polars as pl
import pytest

import tta4sr
from tests.replay import market
from tests.replay.market import DAY, END, TEST
from tta4sr import Recommender
from tta4sr.backbones.card import ModelCard
from tta4sr.cli import main
from tta4sr.data.dataset import Dataset
from tta4sr.parts.evidence.pair_votes import FadingPairVotes
from tta4sr.parts.evidence.text import Text
from tta4sr.parts.registry import EVIDENCE

MOMENT = TEST + 6 * DAY
EVERYTHING = "+".join(["tmask_r", "singles", "backward", "cosine", *EVIDENCE])


def edited(swept, folder, **fields):
    policy = json.loads((swept.run / "policy.json").read_text()) | fields
    (folder / "policy.json").write_text(json.dumps(policy))
    shutil.copy(swept.run / "item_table.parquet", folder)
    return folder / "policy.json"


def refreshed(moving, policy, out, moment=MOMENT):
    until = moment and datetime.fromtimestamp(moment, UTC).isoformat()
    tta4sr.refresh(model=moving.model, policy=policy, input=moving.log, until=until, out=out)
    return out


@pytest.mark.parametrize("keep_seen", [False, True])
@pytest.mark.parametrize("text", [None, EVERYTHING], ids=["chosen", "every kind"])
def test_a_target_stands_at_its_replayed_rank(
    moving, swept, tmp_path, monkeypatch, text, keep_seen
):
    for kind in FadingPairVotes, Text:
        monkeypatch.setattr(kind, "most_neighbours", 20)  # so that the cap matters
    policy = edited(swept, tmp_path, policy=text or swept.metrics["chosen"], keep_seen=keep_seen)
    policy = refreshed(moving, policy, tmp_path / "fresh")
    run = tmp_path / "run"
    tta4sr.evaluate(dataset=moving.dataset, model=moving.model, policy=policy, out=run, actors=0)
    due = pl.col("time").is_between(MOMENT * 10**9, (MOMENT + DAY) * 10**9, closed="left")
    targets = market.ranks(run).filter(due)["user_id", "item_id", "time", "rank"].rows()

    data, recommender = Dataset.open(str(moving.dataset)), Recommender.load(moving.model, policy)
    users = data.read(["user_id", "items", "times"]).to_pylist()
    logs = {row["user_id"]: list(zip(row["items"], row["times"], strict=True)) for row in users}
    for user, item, time, rank in targets:
        history = [data.item_ids[number] for number, at in logs[user] if at < time]
        (found,) = recommender.recommend([history], top=market.ITEMS)
        scores = dict(zip(found.items, found.scores, strict=True))
        served = item in scores and sum(score >= scores[item] for score in found.scores)
        assert served == (rank if rank <= market.ITEMS else False)
    assert len(targets) > 30


def new_items(moving):
    known = ModelCard.open(str(moving.model)).catalogue.ids.to_pylist()
    launched = moving.events.group_by("item_id").agg(pl.min("timestamp"))
    return launched.filter(pl.col("timestamp") > TEST, ~pl.col("item_id").is_in(known))[
        "item_id"
    ].sort()


def test_an_item_is_served_as_soon_as_the_evidence_has_seen_it(moving, swept, tmp_path):
    first, *others = new_items(moving)
    before = refreshed(moving, swept.run, tmp_path / "before", TEST)
    (stale,) = Recommender.load(moving.model, before).recommend([[first]], top=market.ITEMS)
    assert (stale.fallback, stale.unknown) == (True, 1) and not {*others} & {*stale.items}

    policy = refreshed(moving, swept.run, tmp_path / "fresh", moment=None)
    (fresh,) = Recommender.load(moving.model, policy).recommend([[first]], top=market.ITEMS)
    assert (fresh.fallback, fresh.unknown) == (False, 1) and {*others} <= {*fresh.items}
    assert json.loads((policy / "policy.json").read_text())["evidence_until"] == END * 10**9

    (denied,) = Recommender.load(moving.model, policy, deny=others).recommend([[first]], 99)
    assert not {*others} & {*denied.items}


def test_a_logged_model_serves_new_items(moving, swept, tmp_path):
    import mlflow

    policy, history = refreshed(moving, swept.run, tmp_path / "fresh", None), [new_items(moving)[0]]
    served = mlflow.pyfunc.load_model(tta4sr.log_model(model=moving.model, policy=policy))
    (found,) = served.predict(pd.DataFrame({"history": [history]}))
    (expected,) = Recommender.load(moving.model, policy).recommend([history])
    assert (found["items"], found["fallback"]) == (expected.items, False)


def test_recommend_never_serves_stale_evidence(moving, swept, tmp_path):
    given, lists = {"model": moving.model, "input": moving.log, "actors": 0}, []
    for moment in TEST, None:
        policy = refreshed(moving, swept.run, tmp_path / str(moment), moment)
        tta4sr.recommend(**given, policy=policy, out=tmp_path / "top.csv")
        lists.append(pl.read_csv(tmp_path / "top.csv"))
    assert lists[0].equals(lists[1])
    assert lists[0]["item_id"].is_in(new_items(moving).to_list()).any()


def test_refresh_leaves_a_policy_without_evidence_as_it_is(moving, swept, tmp_path, capsys):
    policy = edited(swept, tmp_path, policy="tmask_r", evidence_sha256=None)
    out = refreshed(moving, policy, tmp_path / "fresh")
    assert (out / "policy.json").read_bytes() == policy.read_bytes()
    assert "written unchanged" in " ".join("".join(capsys.readouterr()).split())


def test_each_finalist_is_stored_as_it_was_judged(moving, swept):
    rows = {row["stored"]: row for row in swept.metrics["policies"] if row["stored"]}
    assert {f"finalists/{name}" for name in ("none", "evidence", "buy-again")} <= rows.keys()
    for folder, row in rows.items():
        stored = json.loads((swept.run / folder / "policy.json").read_text())
        assert (stored["policy"], stored["keep_seen"]) == (
            row.get("runs_policy", row["policy"]),
            row["keep_seen"],
        )
        assert Recommender.load(moving.model, swept.run / folder).recommend([["i1"]])[0].items


def test_retired_items_come_after_all_others_even_for_a_user_who_loved_them(
    moving, swept, tmp_path
):
    text = "repeat:by=count,weight=1000+recent+retire:after=5d"
    policy = refreshed(
        moving, edited(swept, tmp_path, policy=text, keep_seen=True), tmp_path / "new"
    )
    lately = pl.col("timestamp").is_between(MOMENT - 5 * DAY, MOMENT, closed="left")
    active = set(moving.events.filter(lately)["item_id"])
    gone = sorted(set(moving.events.filter(pl.col("timestamp") < MOMENT)["item_id"]) - active)
    (found,) = Recommender.load(moving.model, policy).recommend([gone * 3], market.ITEMS)
    assert gone and set(found.items[: len(active)]) == active


def test_the_printed_commands_ship_the_policy(moving, swept, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(moving.log, "LOG")
    *commands, serve = swept.metrics["summary"]["commands"]
    assert serve == commands[-1].replace("recommend", "serve", 1).partition(" --input")[0]
    for command in commands:
        with pytest.raises(SystemExit) as stop:
            main([*shlex.split(command)[1:], *["--actors", "0"] * ("recommend" in command)])
        assert not stop.value.code
    assert len(pl.read_parquet("top.parquet")) == 10 * moving.events["user_id"].n_unique()
