"""With --target-kind only some events are predicted, and the others stay in histories."""

import json

import numpy as np
import polars as pl
import pytest

import tta4sr
from tests.kinds import funnel
from tests.kinds.funnel import KIND
from tests.replay import market
from tests.replay.market import END, TEST, VALIDATION
from tta4sr import InputError
from tta4sr.cli import main
from tta4sr.training.batches import Step
from tta4sr.training.job import Recipe
from tta4sr.training.worker import trainer_for

LOG = funnel.events()
SPLITS = ["last", "time", "replay"]


def timelines():
    """Each user's (time, item, whether it was bought), with rows of one item and time as one."""
    kept = LOG.remove(KIND == "remove_from_cart").group_by("user_id", "item_id", "timestamp")
    rows = kept.agg((KIND == "purchase").any()).sort("timestamp").rows()
    found = {}
    for user, item, time, is_bought in rows:
        found.setdefault(user, []).append((time, item, is_bought))
    return found


def expected_requests(split, period):
    start, stop = {"validation": (VALIDATION, TEST), "test": (TEST, END)}[period]
    for user, events in timelines().items():
        bought = [at for at, event in enumerate(events) if event[2]]
        if split == "last":
            chosen = [at for at in bought if at][::-1][period == "validation" :][:1]
        else:
            chosen = [at for at in bought if start <= events[at][0] < stop]
            chosen = chosen[:1] if split == "time" else chosen
        for at in filter(None, chosen):
            yield user, [item for _, item, _ in events[:at]], [events[at][1]]


def requests_of(data, period):
    found, ids = data.requests(period), np.array(data.item_ids)
    lists = (
        [ids[row].tolist() for row in one.to_lists()] for one in (found.histories, found.baskets)
    )
    return sorted(zip(found.user_ids.to_pylist(), *lists, strict=True))


@pytest.mark.parametrize("split", SPLITS)
def test_each_request_is_a_purchase_after_all_that_came_before_it(split, tmp_path):
    data = funnel.prepared(LOG, tmp_path, split)
    for period in "validation", "test":
        expected = sorted(expected_requests(split, period))
        assert len(expected) > 50 and requests_of(data, period) == expected
        assert data.manifest["cases"][period] == len(expected)


def test_leave_one_out_trains_on_nothing_from_the_first_held_out_purchase_on(tmp_path):
    data = funnel.prepared(LOG, tmp_path, "last")
    expected = {user: [item for _, item, _ in events] for user, events in timelines().items()}
    for period in "test", "validation":
        expected |= {user: history for user, history, _ in expected_requests("last", period)}
    users, ids = data.whole_log.user_ids.to_pylist(), np.array(data.item_ids)
    found = dict(zip(users, (ids[row].tolist() for row in data.training().to_lists()), strict=True))
    assert found == expected and found["u0"]  # who buys nothing


@pytest.mark.parametrize("ties", ["shuffle", "file"])
@pytest.mark.parametrize(("split", "basket"), [("time", 1), ("replay", 2)])
def test_a_view_at_the_time_of_a_purchase_is_neither_history_nor_target(
    split, basket, ties, tmp_path
):
    rows = []
    for user in range(20):
        rows.append((f"u{user}", "old", VALIDATION - 5, "purchase"))
        for time in VALIDATION + 5, TEST + 5:
            rows += [(f"u{user}", item, time, "view") for item in "abc"]
            rows += [(f"u{user}", item, time, "purchase") for item in "bd"]
    log = pl.DataFrame(rows, funnel.COLUMNS, orient="row")
    data = funnel.prepared(log, tmp_path, split, ties=ties, min_count=1)
    found = requests_of(data, "validation")
    assert len(found) == 20
    for _, history, targets in found:
        assert history == ["old"] and len(targets) == basket and {*targets} <= {"b", "d"}


@pytest.mark.parametrize("split", SPLITS)
def test_the_fingerprint_tells_targets_apart_and_not_kinds(split, tmp_path):
    def fingerprint(log, *kinds, **options):
        # Without kinds, a purchase would pass for a reload of its view.
        options |= {"target_kind": kinds, "keep_reloads": True}
        return funnel.prepared(log, tmp_path, split, **options).fingerprint

    plain = LOG.remove(KIND == "remove_from_cart").drop("event_type")
    assert fingerprint(LOG) == fingerprint(LOG, "view", "purchase") == fingerprint(plain)
    assert fingerprint(LOG, kind="none") == fingerprint(LOG.drop("event_type"))
    assert fingerprint(LOG, ignore_kind="view") == fingerprint(LOG.filter(KIND == "purchase"))
    assert fingerprint(LOG, "purchase") == fingerprint(LOG.reverse(), "purchase")
    assert len({fingerprint(LOG, *kinds) for kinds in ([], ["view"], ["purchase"])}) == 3


def test_the_summary_and_the_dataset_show_each_kind(tmp_path, capsys):
    LOG.rename({"event_type": "what"}).write_csv(log := tmp_path / "log.csv")
    (config := tmp_path / "config.yaml").write_text("kind: what\ntarget_kind: [purchase]\n")
    with pytest.raises(SystemExit) as stop:
        main(["prepare", str(log), "--config", str(config), "--out", str(tmp_path / "data")])
    lines, rows = (
        capsys.readouterr().out.splitlines(),
        dict(LOG["event_type"].value_counts().rows()),
    )
    uses = {"view": "in histories only", "purchase": "targets"}
    for kind, use in (uses | {"remove_from_cart": "left out, as the opposite"}).items():
        assert any(kind in line and f"{rows[kind]:,}, {use}" in line for line in lines)
    names = [
        kind["name"] for kind in json.loads((tmp_path / "data/dataset.json").read_text())["kinds"]
    ]
    stored = pl.read_parquet(tmp_path / "data/sequences").filter(user_id="u1")["kinds"][0]
    assert [names[kind] == "purchase" for kind in stored] == [one[2] for one in timelines()["u1"]]
    assert not stop.value.code


def test_a_kinds_name_cannot_steer_the_terminal(tmp_path, capsys):
    log = funnel.events().with_columns(KIND.replace("view", "view\x1b[2J"))
    funnel.prepared(log, tmp_path / "data")
    assert "view?[2J" in capsys.readouterr().out


def test_the_summary_says_why_a_kind_is_left_out_and_names_another_user_column(tmp_path, capsys):
    logins = LOG.head(7).with_columns(item_id=pl.lit(None, pl.String), event_type=pl.lit("login"))
    log = pl.concat([LOG, logins]).with_columns(session_id=pl.col("timestamp") // 3600)
    funnel.prepared(log, tmp_path, ignore_kind="view")
    printed = capsys.readouterr().out
    assert "7, left out, since none has a user and an item" in printed
    assert "left out by --ignore-kind" in printed and "--user session_id takes it" in printed


@pytest.mark.parametrize("split", SPLITS)
def test_too_few_targets_are_refused(split, tmp_path):
    log = pl.concat([LOG.filter(KIND == "view"), LOG.filter(KIND == "purchase").head(1)])
    with pytest.raises(InputError, match=r"too few events are targets \(1 of"):
        funnel.prepared(log, tmp_path / "data", split)
    assert not (tmp_path / "data").exists()


def test_training_needs_a_target_before_those_that_are_held_out(tmp_path):
    early = (KIND == "purchase") & (pl.col("timestamp") < VALIDATION)
    data = funnel.prepared(LOG.remove(early), tmp_path / "data")
    with pytest.raises(InputError, match="a target after another training event"):
        market.trained(data.location, tmp_path / "model")


@pytest.fixture(scope="module")
def bought(tmp_path_factory):
    return funnel.prepared(LOG, tmp_path_factory.mktemp("bought"))


@pytest.mark.parametrize("backbone", ["sasrec", "narm"])
@pytest.mark.parametrize("augment", ["none", "windows", "cmr", "cmrsi", "cl4srec"])
def test_training_predicts_each_purchase_and_no_view(bought, backbone, augment):
    recipe = Recipe(backbone, {"width": 8, "window": 6}, augment=augment)
    trainer = trainer_for(bought, recipe)
    augmenter, random = trainer.objective().augmenter, np.random.default_rng(0)
    if augment == "cmrsi":  # so that an item which it brings in has the parity of the original
        vars(augmenter)["nearest"] = lambda items: (items + 2) % funnel.ITEMS
    own, every, inputs = [], [], []
    for samples in trainer.epoch(1):
        for found, some in (own, samples), (every, augmenter.extended(samples, random)):
            step = Step.of(some, 6, trainer.backbone.causal)
            found += step.targets[step.targets >= 0].tolist()
        inputs += step.inputs.values.tolist()
    early = [e for events in timelines().values() for e in events[1:] if e[0] < VALIDATION]
    purchases = [int(item[1:]) for _, item, is_bought in early if is_bought]
    assert 0.95 * len(purchases) < len(own) <= len(purchases)  # the core drops a few
    assert {*every} == {*purchases} and max(inputs) == funnel.ITEMS - 1
    assert (len(every) > len(own)) == (augment not in ("none", "cl4srec"))


@pytest.mark.parametrize("loss", ["ce", "sampled", "bce"])
def test_a_model_learns_what_is_bought_and_may_list_what_was_viewed(bought, loss, tmp_path):
    recipe = {"loss": loss, "learning_rate": 0.02, "width": 16, "depth": 1, "epochs": 8}
    tta4sr.train(dataset=bought.location, out=(model := tmp_path / "model"), **recipe, workers=0)
    (found,) = tta4sr.Recommender.load(model).recommend([["i1", "i3", "i8"]], top=funnel.ITEMS)
    assert "i8" in found.items and all(int(item[1:]) % 2 == 0 for item in found.items[:10])


def test_a_model_for_other_targets_gets_the_seen_item_rule_of_these(bought, tmp_path):
    every = funnel.prepared(LOG, tmp_path / "every", target_kind=[])
    model = market.trained(every.location, tmp_path / "model", keep_seen=False)
    runs = [tmp_path / name for name in ("on-every", "on-bought")]
    first, second = (
        tta4sr.evaluate(dataset=data.location, model=model, tta="none", out=run, actors=0)[0]
        for data, run in zip((every, bought), runs, strict=True)
    )
    assert (first["keep_seen"], second["keep_seen"]) == (False, True)
    assert second["target_kinds"] == ["purchase"] and not second["counts"]["excluded_targets"]
    with pytest.raises(InputError, match="different datasets"):
        tta4sr.compare(runs)
