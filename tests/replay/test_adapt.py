"""`adapt`: a copy of the model that each refresh moves on, alike in a replay and in service."""

import json
import shutil
from datetime import UTC, datetime

import polars as pl
import pytest
import torch
from safetensors.torch import load_file

import tta4sr
from tests.replay import market
from tests.replay.market import DAY, TEST
from tests.replay.test_no_leak import changed_from
from tests.replay.test_sweep import by_role
from tta4sr import Recommender
from tta4sr.backbones import BACKBONES, IMPORT_ONLY
from tta4sr.backbones.card import Interface, ModelCard
from tta4sr.backbones.model import Model, build
from tta4sr.backbones.opaque import Opaque, TorchNetwork
from tta4sr.data.dataset import Dataset
from tta4sr.errors import InputError
from tta4sr.training import adaptation

COPY = "adapted-all.safetensors"
VIEWS = "adapt+insert:adapt=all+singles:adapt=items,average=probabilities+none:weight=0.1"


def with_policy(swept, folder, text="adapt", **fields):
    """A policy.json of the sweep with another policy, whose tables a refresh is yet to make."""
    folder.mkdir()
    content = json.loads((swept.run / "policy.json").read_text()) | {"policy": text} | fields
    (folder / "policy.json").write_text(json.dumps(content))
    return folder


def night(moving, policy, out, day, **options):
    until = datetime.fromtimestamp(TEST + day * DAY, UTC).isoformat()
    given = {"model": moving.model, "input": moving.log} | options
    tta4sr.refresh(**given, policy=policy, until=until, out=out)
    return (out / COPY).read_bytes()


def served_weights(folder, model):
    group = f"{ModelCard.open(str(model)).fingerprint}/"
    return {name.removeprefix(group): x for name, x in load_file(folder / COPY).items()}


def evaluated(dataset, model, run, **options):
    given = {"dataset": dataset, "model": model, "out": run, "seeds": 1, "actors": 0}
    rows = tta4sr.evaluate(**given, **options)[0]["policies"]
    return [row["ndcg_at_10"] for row in rows]


def check_served_as_replayed(model, policy, events, run, day):
    moment = TEST + day * DAY
    due = pl.col("time").is_between(moment * 10**9, (moment + DAY) * 10**9, closed="left")
    targets = market.ranks(run).filter(due)["user_id", "item_id", "time", "rank"].rows()
    recommender = Recommender.load(model, policy)
    for user, item, time, rank in targets:
        history = [one for one, at in events[user] if at < time]
        (found,) = recommender.recommend([history], top=market.ITEMS)
        scores = dict(zip(found.items, found.scores, strict=True))
        served = item in scores and sum(score >= scores[item] for score in found.scores)
        assert served == (rank if rank <= market.ITEMS else False)
    assert targets


def events_by_user(dataset):
    data = Dataset.open(str(dataset))
    return {
        row["user_id"]: [
            (data.item_ids[item], time)
            for item, time in zip(row["items"], row["times"], strict=True)
        ]
        for row in data.read(["user_id", "items", "times"]).to_pylist()
    }


def test_seven_nights_give_the_replayed_ranks(moving, swept, tmp_path, monkeypatch):
    policy, out = with_policy(swept, tmp_path / "policy", VIEWS), tmp_path / "today"
    evaluated(moving.dataset, moving.model, tmp_path / "run", policy=policy)
    events = events_by_user(moving.dataset)
    weights = (moving.model / "weights.safetensors").read_bytes()
    for day in 1, 2, 4, 5, 6, 7:  # the third is missed
        if day == 5:
            before = (out / COPY).read_bytes()
            with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
                patch.setattr(torch.optim.AdamW, "step", interrupt)
                night(moving, out, out, day)
            assert (out / COPY).read_bytes() == before
        night(moving, policy if day < 4 else out, out, day)
        check_served_as_replayed(moving.model, out, events, tmp_path / "run", day)
    assert (moving.model / "weights.safetensors").read_bytes() == weights


def interrupt(*_):
    raise KeyboardInterrupt


def said(capsys):
    return " ".join("".join(capsys.readouterr()).split())


def test_the_copy_does_not_depend_on_how_often_refresh_ran(moving, swept, tmp_path, capsys):
    policy, out = with_policy(swept, tmp_path / "policy"), tmp_path / "today"
    at_once = night(moving, policy, tmp_path / "at once", 6)
    assert night(moving, policy, out, 1) != at_once and "No checkpoint" in said(capsys)
    night(moving, policy, out, 2)
    assert night(moving, out, out, 6) == night(moving, out, out, 6) == at_once
    assert "No checkpoint" not in said(capsys)

    by_user = moving.events.sort("user_id", descending=True, maintain_order=True)
    by_user.write_csv(log := tmp_path / "log.csv")
    assert night(moving, policy, tmp_path / "reordered", 6, input=log) == at_once


@pytest.mark.parametrize(("late_day", "starts_again"), [(4, False), (0, True)])
def test_rows_that_come_late_count_as_if_they_had_not(
    moving, swept, tmp_path, capsys, late_day, starts_again
):
    policy, out = with_policy(swept, tmp_path / "policy"), tmp_path / "today"
    is_late = pl.col("timestamp") == TEST + late_day * DAY + DAY // 2
    moving.events.filter(~is_late).write_csv(log := tmp_path / "log.csv")
    night(moving, policy, out, 5, input=log, force=True)
    whole = night(moving, policy, tmp_path / "whole", 6)
    said(capsys)
    assert night(moving, out, out, 6) == whole
    assert ("No checkpoint" in said(capsys)) == starts_again


def test_later_events_and_items_change_no_earlier_rank(moving, tmp_path):
    moment, earlier = TEST + 13 * DAY // 4, []
    other = market.prepared(changed_from(moving.events, moment), tmp_path / "other")
    for dataset in moving.dataset, other:
        evaluated(dataset, moving.model, tmp_path / "run", tta=["adapt:scope=items", VIEWS])
        earlier.append(market.ranks(tmp_path / "run").filter(pl.col("time") < moment * 10**9))
    assert len(earlier[0]) > 200 and earlier[0].equals(earlier[1])


def saved(moving, folder, name, config, wrap=lambda backbone: backbone):
    """An untrained model of the same items."""
    card = ModelCard.open(str(moving.model))
    torch.manual_seed(0)
    backbone = build(name, config := {"items": len(card.catalogue)} | config)
    Model(name, config, wrap(backbone), card.catalogue).save(
        str(folder), dict(card.manifest["trained_on"])
    )
    return folder


OWN = "tests.replay.own_backbones."
SMALL = {"width": 16, "depth": 1, "window": 8}


@pytest.mark.parametrize(
    ("name", "config"),
    [
        *((name, SMALL) for name in BACKBONES | IMPORT_ONLY),
        ("gru4rec", SMALL | {"left_padded": True}),
        (OWN + "Untied", {}),
        (OWN + "WithoutGradient", {}),
    ],
)
def test_every_backbone_learns_and_is_served_as_replayed(moving, swept, tmp_path, name, config):
    model = saved(moving, tmp_path / "model", name, config)
    fields = {"model_fingerprint": ModelCard.open(str(model)).fingerprint}
    policy = with_policy(swept, tmp_path / "policy", "adapt+tmask_b:m=2,adapt=all", **fields)
    state = torch.get_rng_state()
    evaluated(moving.dataset, model, tmp_path / "run", policy=policy)
    night(moving, policy, out := tmp_path / "today", 3, model=model)
    check_served_as_replayed(model, out, events_by_user(moving.dataset), tmp_path / "run", 3)
    assert torch.equal(state, torch.get_rng_state())

    copy, frozen = served_weights(out, model), load_file(model / "weights.safetensors")
    moved = [x for x in frozen if not torch.equal(frozen[x], copy.get(f"network.{x}", frozen[x]))]
    assert bool(moved) != name.endswith("WithoutGradient")
    new_rows = copy["table"][len(ModelCard.open(str(model)).catalogue) :]
    assert len(new_rows) and new_rows.any()


def test_scope_items_moves_no_other_weight(moving, swept, tmp_path):
    policy = with_policy(swept, tmp_path / "policy", "adapt+adapt:scope=items")
    night(moving, policy, out := tmp_path / "today", 3)
    names = [load_file(out / f"adapted-{scope}.safetensors") for scope in ("all", "items")]
    assert [any("network" in name for name in own) for own in names] == [True, False]


@pytest.mark.parametrize("rate", [1e4, 1e38], ids=["worse", "not finite"])
def test_a_bad_update_is_not_published(moving, swept, tmp_path, monkeypatch, capsys, rate):
    monkeypatch.setattr(adaptation, "LEARNING_RATE", rate)
    policy, out = with_policy(swept, tmp_path / "policy"), tmp_path / "today"
    night(moving, policy, out, 3)
    assert "were undone" in said(capsys)
    copy, frozen = (
        served_weights(out, moving.model),
        load_file(moving.model / "weights.safetensors"),
    )
    assert torch.equal(copy["table"][: len(frozen["table"])], frozen["table"])
    assert torch.equal(copy["network.positions"], frozen["positions"])
    evaluated(moving.dataset, moving.model, tmp_path / "run", policy=policy)
    check_served_as_replayed(moving.model, out, events_by_user(moving.dataset), tmp_path / "run", 3)


def test_a_damaged_copy_is_refused_and_rebuilt(moving, swept, tmp_path):
    policy, out = with_policy(swept, tmp_path / "policy"), tmp_path / "today"
    whole = night(moving, policy, out, 3)
    for damaged in whole[:-1] + bytes([whole[-1] ^ 1]), whole[:99], None:
        (out / COPY).write_bytes(damaged) if damaged else (out / COPY).unlink()
        with pytest.raises(InputError, match="rebuild it with `tta4sr refresh`"):
            Recommender.load(moving.model, out)
        assert night(moving, out, out, 3) == whole


def test_a_copy_is_never_put_on_another_model(moving, swept, tmp_path):
    night(moving, with_policy(swept, tmp_path / "policy"), out := tmp_path / "today", 3)
    with pytest.raises(InputError, match="a copy of another model"):
        Recommender.load(moving.retrained, out, force=True)
    night(moving, out, out, 3, model=moving.retrained, force=True)
    assert Recommender.load(moving.retrained, out, force=True).recommend([["i1"]])[0].items


def test_recommend_and_a_logged_model_catch_up_in_passing(moving, swept, tmp_path):
    import mlflow
    import pandas as pd

    policy, given = with_policy(swept, tmp_path / "policy"), {"model": moving.model}
    night(moving, policy, old := tmp_path / "old", 1)
    tta4sr.refresh(**given, policy=old, input=moving.log, out=(fresh := tmp_path / "fresh"))
    for folder in old, fresh:
        lists = folder.with_suffix(".csv")
        tta4sr.recommend(**given, policy=folder, input=moving.log, out=lists, actors=0)
    assert old.with_suffix(".csv").read_bytes() == fresh.with_suffix(".csv").read_bytes()

    served = mlflow.pyfunc.load_model(tta4sr.log_model(**given, policy=old, input=moving.log))
    (found,) = served.predict(pd.DataFrame({"history": [["i1", "i2"]]}))
    (expected,) = Recommender.load(moving.model, fresh).recommend([["i1", "i2"]])
    assert found["items"] == expected.items


def test_it_adapts_on_the_targets_alone(moving, tmp_path):
    """Everyone views the item `seen`, which nobody buys."""
    views = moving.events.with_columns(item_id=pl.lit("seen"), timestamp=pl.col("timestamp") - 60)
    kinds = [
        moving.events.with_columns(kind=pl.lit("buy")),
        views.with_columns(kind=pl.lit("view")),
    ]
    dataset = market.prepared(pl.concat(kinds), tmp_path / "data", kind="kind", target_kind="buy")
    model = market.trained(dataset, tmp_path / "model")
    (space := tmp_path / "space.yaml").write_text("replay_blend: [adapt]")
    given = {"model": model, "actors": 0}
    tta4sr.sweep(
        **given, dataset=dataset, space=space, keep_seen=True, seeds=1, out=tmp_path / "run"
    )
    policy = tmp_path / "run/finalists/kept-current"
    (found,) = Recommender.load(model, policy).recommend([["seen", "i1"]], top=20)
    assert "seen" not in found.items

    bare = shutil.copytree(policy, tmp_path / "bare", ignore=shutil.ignore_patterns(COPY))
    tta4sr.refresh(model=model, policy=bare, input=tmp_path / "data.csv", out=bare)
    assert (bare / COPY).read_bytes() == (policy / COPY).read_bytes()


def test_a_sweep_says_whether_to_keep_the_model_current(moving, swept):
    rows, answer = by_role(swept.metrics), swept.metrics["summary"]["current"]
    assert rows["kept current"]["ndcg_at_10"] > 1.2 * rows["none"]["ndcg_at_10"]
    assert answer.startswith("Yes") and "retraining it once" in answer
    assert "Beside evidence from the log" in answer
    assert (swept.run / rows["kept current with evidence"]["stored"] / COPY).exists()


def test_what_cannot_be_adapted_is_refused_with_the_reason(moving, tmp_path):
    def opaque(backbone):
        items = len(backbone.weight)
        return Opaque(TorchNetwork(backbone), Interface(5, "none", []), items)

    model = saved(moving, tmp_path / "opaque", OWN + "Bag", {}, opaque)
    with pytest.raises(InputError, match="adapt needs weights to move"):
        evaluated(moving.dataset, model, tmp_path / "run", tta="adapt")
    (space := tmp_path / "space.yaml").write_text("replay_blend: [adapt, recent]")
    given = {"dataset": moving.dataset, "model": model, "space": space, "actors": 0}
    metrics = tta4sr.sweep(**given, seeds=1, out=tmp_path / "run")
    assert "gives only scores" in metrics["summary"]["current"]
    assert "kept current" not in by_role(metrics)

    with pytest.raises(InputError, match="of a sweep"):
        Recommender.load(moving.model, "adapt")
    tta4sr.prepare(moving.log, split="time", **market.DATES, out=tmp_path / "by time")
    with pytest.raises(InputError, match="--split replay"):
        evaluated(tmp_path / "by time", moving.model, tmp_path / "other", tta="adapt")
