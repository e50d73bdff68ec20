"""What `prepare` does with no flags, and the users that a policy has it drop."""

import json
import warnings

import pytest

from tests.data.helpers import as_csv, histories, write
from tta4sr import InputError, prepare
from tta4sr.data.dataset import Dataset
from tta4sr.ingest.options import user_hash

ROWS = [(user, (user + step) % 7, 20 * step + user) for user in range(20) for step in range(12)]


def test_a_log_with_times_is_replayed(tmp_path):
    log = write(tmp_path, as_csv(ROWS))
    made = prepare(log, out=tmp_path / "default")
    assert made == prepare(log, out=tmp_path / "replay", split="replay")
    assert made["interactions"] == len(ROWS) and "drop_user_hashes" not in made["options"]


def test_a_log_without_times_holds_out_last_events(tmp_path):
    log = write(tmp_path, as_csv([row[:2] for row in ROWS], "user,item"))
    assert prepare(log, out=tmp_path / "data", format="pairs")["options"]["split"] == "last"
    with pytest.raises(InputError, match="no times; leave out --validation-from and --test-from"):
        prepare(log, out=tmp_path / "data", format="pairs", test_from="2024-01-01")


def test_users_are_dropped_by_their_hash(tmp_path):
    log = write(tmp_path, as_csv(ROWS))
    with warnings.catch_warnings(action="error"):
        found = histories(log, drop_user_hashes=(user_hash("7.0"), user_hash("absent")))
    assert found == histories(log, drop_user=("7",)) and len(found) == 19


def test_an_older_manifest_gets_defaults_and_is_not_taken_for_a_replaced_one(tmp_path):
    log, out = write(tmp_path, as_csv(ROWS)), tmp_path / "data"
    older = prepare(log, out=out, split="last")
    del older["log"], older["options"]["merge_duplicates"], older["options"]["detected"]
    (out / "dataset.json").write_text(json.dumps(older))
    data = Dataset.open(str(out))
    options = data.manifest["options"]
    assert (options["merge_duplicates"], options["detected"], data.profile) == (False, [], None)
    data.check_unchanged()
    prepare(log, out=out, split="time")
    with pytest.raises(InputError, match="was replaced while it was being read"):
        data.check_unchanged()
