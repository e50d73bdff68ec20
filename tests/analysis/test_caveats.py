import csv
from dataclasses import replace

import pyarrow as pa
import pytest

from tta4sr import InputError, prepare
from tta4sr.backbones.card import ModelCard
from tta4sr.data.dataset import Dataset
from tta4sr.report.caveats import Note, check_pairing, describe_counts
from tta4sr.report.exports import write_tables
from tta4sr.storage.migrations import migrated

BOTH = ["validation", "test"]


def imported(shop, until):
    card = ModelCard.open(shop.model)
    manifest = card.manifest | {"trained_on": {"until": until}}
    return replace(card, manifest=migrated("model", manifest))


def test_targets_that_the_model_trained_on_are_refused(shop, tmp_path):
    cutoffs = prepare(shop.log, out=tmp_path / "data", split="time")["cutoffs"]
    by_time, by_user = Dataset.open(str(tmp_path / "data")), Dataset.open(shop.dataset)
    assert check_pairing(by_time, imported(shop, cutoffs["validation"]), BOTH) == []
    assert check_pairing(by_time, imported(shop, cutoffs["test"]), ["test"]) == []
    with pytest.raises(InputError, match="validation targets are earlier"):
        check_pairing(by_time, imported(shop, cutoffs["test"]), BOTH)
    with pytest.raises(InputError, match="would measure memory"):
        check_pairing(by_user, imported(shop, cutoffs["validation"]), ["test"])


def test_what_cannot_be_known_is_said(shop):
    dataset = Dataset.open(shop.dataset)
    assert check_pairing(dataset, ModelCard.open(shop.model), BOTH) == []
    (note,) = check_pairing(dataset, imported(shop, None), BOTH, decides=False)
    assert str(note).startswith("Cannot tell") and "--trained-until" in note.text
    assert note.is_warning and Note.parse(str(note)) == note
    dataset.manifest["period"] = None
    (note,) = check_pairing(dataset, imported(shop, None), BOTH)
    assert note.text.endswith("the dataset has no times.")


def test_many_excluded_repeats_get_a_warning(shop):
    counts = dict.fromkeys(["unknown_targets", "unknown_events", "fallback_users"], 0)
    counts |= {"targets": 100, "excluded_targets": 30, "repeated_targets": 30}
    notes = describe_counts(counts, Dataset.open(shop.dataset), "test", has_tried_seen=False)
    remark, warning = notes[:2]
    assert str(remark).startswith("30 targets are excluded") and not remark.is_warning
    assert str(warning).startswith("Warning: 30% of the targets repeat")
    assert [Note.parse(str(note)) for note in notes] == notes


def test_csv_text_stays_text(tmp_path):
    ids = ["=1+1", "@SUM(A1)", "-2", "+3", "\t=4", "'quoted", 'a,"b"\n', "007"]
    table = pa.table({"id": ids, "score": [-1.5] * len(ids)})
    write_tables(str(tmp_path / "out.csv"), table.schema, [table])
    with (tmp_path / "out.csv").open(newline="") as file:
        rows = list(csv.reader(file))[1:]
    assert [row[0] for row in rows] == [f"'{text}" for text in ids[:6]] + ids[6:]
    assert rows[0][1] == "-1.5"


def test_a_model_trained_under_another_split_is_refused(shop, tmp_path):
    prepare(shop.log, out=tmp_path / "data", split="time")
    with pytest.raises(InputError, match="would measure memory"):
        check_pairing(Dataset.open(str(tmp_path / "data")), ModelCard.open(shop.model), BOTH)
    same_rows = Dataset.open(shop.dataset)
    same_rows.manifest["fingerprint"] = "other targets"
    assert check_pairing(same_rows, ModelCard.open(shop.model), BOTH) == []
