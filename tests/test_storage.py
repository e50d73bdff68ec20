from pathlib import Path

import pytest

from tta4sr import InputError, storage

KIND = storage.Format("thing", "thing.json", 1, "a test", ("data",))


def publish(folder, content, key=None, fail=False):
    with storage.publishing(str(folder), KIND, key) as staging:
        storage.write_bytes(storage.join(staging.folder, "data", content), b"")
        if fail:
            raise RuntimeError
        storage.write_manifest(staging.folder, KIND, {})


def data(folder):
    return sorted(path.name for path in (folder / "data").iterdir())


def test_a_rerun_replaces_the_output_and_keeps_the_users_own_files(tmp_path):
    out = tmp_path / "out"
    publish(out, "first")
    (out / "notes.txt").write_text("mine")
    publish(out, "second")
    assert data(out) == ["second"] and (out / "notes.txt").read_text() == "mine"
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize(
    ("keys", "kept"), [((None, None), []), (("a", "a"), ["unfinished"]), (("a", "b"), [])]
)
def test_a_failure_leaves_the_output_whole_and_only_the_same_key_resumes(tmp_path, keys, kept):
    out = tmp_path / "out"
    publish(out, "first")
    with pytest.raises(RuntimeError):
        publish(out, "unfinished", keys[0], fail=True)
    assert data(out) == ["first"]
    publish(out, "second", keys[1])
    assert data(out) == ["second", *kept]


@pytest.mark.parametrize("fatal_rename", [2, 3])
def test_a_death_in_the_swap_loses_nothing(tmp_path, monkeypatch, fatal_rename):
    out = tmp_path / "out"
    publish(out, "first")
    (out / "notes.txt").write_text("mine")
    calls, rename = iter(range(1, 99)), Path.rename

    def dying(path, target):
        if next(calls) == fatal_rename:
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", dying)
    with pytest.raises(KeyboardInterrupt):
        publish(out, "second")
    with pytest.raises(RuntimeError):
        publish(out, "third", fail=True)
    assert data(out) == ["second"] and (out / "notes.txt").read_text() == "mine"


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="holds files and is not a tta4sr thing"):
        publish(tmp_path, "first")


def test_two_runs_cannot_write_one_folder(tmp_path):
    with storage.publishing(str(tmp_path / "out"), KIND) as staging:
        storage.write_bytes(storage.join(staging.folder, "data", "first"), b"")
        with pytest.raises(InputError, match="another run is writing"):
            publish(tmp_path / "out", "second")
    assert data(tmp_path / "out") == ["first"]


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "thing.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="upgrade tta4sr"):
        storage.read_manifest(str(tmp_path), KIND)
