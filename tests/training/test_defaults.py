"""What `train` and `import` store with a model, and what they will not guess."""

import json
import shutil

import polars as pl
import pytest

import tta4sr
from tests.replay import market
from tta4sr import InputError
from tta4sr.backbones.card import ModelCard
from tta4sr.data.dataset import Dataset, has_many_repeats


def imported(moving, out, **options):
    card = ModelCard.open(str(moving.model))
    tta4sr.import_model(
        moving.model / "weights.safetensors",
        backbone="tta4sr.backbones.sasrec:SASRec",
        argument=[f"{key}={json.dumps(value)}" for key, value in card.manifest["config"].items()],
        item_ids=card.catalogue.ids.to_pylist(),
        dataset=moving.dataset,
        out=out,
        force=True,
        **options,
    )
    return out


def as_version_1(model, out, **trained_on):
    file = shutil.copytree(model, out) / "model.json"
    manifest = json.loads(file.read_text())
    del manifest["trained_on"]["keep_seen"]
    manifest["trained_on"] |= trained_on
    file.write_text(json.dumps(manifest | {"format_version": 1}))
    return out


def evaluated(dataset, model, out, **options):
    [run] = tta4sr.evaluate(dataset=dataset, model=model, tta="none", out=out, actors=0, **options)
    return run


def test_a_log_of_repeat_orders_keeps_seen_items(moving, tmp_path):
    manifest = ModelCard.open(str(moving.model)).manifest
    assert manifest["format_version"] == 3 and manifest["trained_on"]["recipe"]["keep_seen"]
    older = as_version_1(moving.model, tmp_path / "older")
    foreign = imported(moving, tmp_path / "foreign", targets_unseen=True)
    runs = [evaluated(moving.dataset, m, tmp_path / "run") for m in (moving.model, older, foreign)]
    assert all(run["keep_seen"] and not run["counts"]["excluded_targets"] for run in runs)
    assert not any("Cannot tell" in note for run in runs for note in run["notes"])


def test_an_older_manifest_is_read_with_todays_fields(moving, tmp_path):
    file = as_version_1(moving.model, tmp_path / "older") / "model.json"
    written = json.loads(file.read_text())
    del written["trained_on"]["through"]
    file.write_text(json.dumps(written))
    card = ModelCard.open(str(file.parent))
    filled = {"through": "training", "keep_seen": None}
    assert card.manifest == written | {"trained_on": written["trained_on"] | filled}
    card.verify(str(file.parent / "weights.safetensors"))
    file.write_text(json.dumps(written | {"window": 1}))
    with pytest.raises(InputError, match="was replaced while it was being read"):
        card.check_unchanged()


def test_a_flag_wins_over_the_data(moving, tmp_path):
    run = evaluated(moving.dataset, moving.model, tmp_path / "run", keep_seen=False)
    assert not run["keep_seen"] and run["counts"]["excluded_targets"]
    model = market.trained(moving.dataset, tmp_path / "model", keep_seen=False)
    assert not evaluated(moving.dataset, model, tmp_path / "run")["keep_seen"]


def test_repeats_among_the_test_targets_do_not_choose_the_rule(moving, tmp_path):
    is_first = pl.struct("user_id", "item_id").is_first_distinct()
    log = moving.events.filter(is_first | (pl.col("timestamp") >= market.TEST))
    data = Dataset.open(str(market.prepared(log, tmp_path / "data")))
    assert data.requests("test").repeats().mean() > 0.2 and not has_many_repeats(data)


def test_an_import_on_a_timed_dataset_must_say_what_the_model_saw(moving, tmp_path):
    with pytest.raises(InputError, match="--trained-until DATE, or --targets-unseen"):
        imported(moving, tmp_path / "model")
    with pytest.raises(InputError, match="not both"):
        imported(moving, tmp_path / "model", trained_until="2020-01-01", targets_unseen=True)
    model = imported(moving, tmp_path / "model", targets_unseen=True)
    earlier = market.prepared(moving.events, tmp_path / "earlier", validation_from="2023-12-10")
    with pytest.raises(InputError, match="would measure memory"):
        evaluated(earlier, model, tmp_path / "run", on="validation")


def test_an_older_import_without_a_date_is_evaluated_but_gets_no_verdict(moving, tmp_path):
    unknown = {"dataset": None, "training_rows": None, "until": None}
    model = as_version_1(moving.model, tmp_path / "model", **unknown)
    assert "Cannot tell" in evaluated(moving.dataset, model, tmp_path / "run")["notes"][-1]
    with pytest.raises(InputError, match="import it again"):
        tta4sr.sweep(dataset=moving.dataset, model=model, out=tmp_path / "sweep", actors=0)


def test_training_through_validation_needs_its_epochs(moving, tmp_path):
    with pytest.raises(InputError, match="give --epochs"):
        tta4sr.train(dataset=moving.dataset, through="validation", out=tmp_path / "m", workers=0)
    assert not list(tmp_path.iterdir())
