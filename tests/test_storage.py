import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tta4sr import InputError, storage
from tta4sr.storage import lease, local, swap
from tta4sr.storage import s3 as s3_store
from tta4sr.storage.files import all_files

KIND = storage.Format("thing", "thing.json", 1, "a test", ("data/*",))


@pytest.fixture(params=["local", "s3"])
def root(request, tmp_path):
    return str(tmp_path) if request.param == "local" else request.getfixturevalue("bucket")


@pytest.fixture(autouse=True)
def quick_beats(monkeypatch):
    monkeypatch.setattr(lease, "SECONDS_BETWEEN_BEATS", 0.2)


def publish(folder, content, key=None, fail=False):
    with storage.publishing(str(folder), KIND, key) as staging:
        for name in content.split():
            storage.write_bytes(storage.join(staging.folder, "data", name), b"")
        if fail:
            raise RuntimeError
        storage.write_manifest(staging.folder, KIND, {"content": content})


def data(folder):
    return " ".join(map(storage.name, storage.list_files(f"{folder}/data")))


def everything(root):
    return sorted(file.removeprefix(root) for file in all_files(root, recursive=True))


def test_a_rerun_replaces_the_output_and_keeps_the_users_own_files(root):
    out = f"{root}/o ut+é"
    publish(out, "first")
    storage.write_bytes(f"{out}/notes.txt", b"mine")
    publish(out, "second")
    assert everything(root) == [f"/o ut+é/{n}" for n in ("data/second", "notes.txt", "thing.json")]
    assert storage.read_bytes(f"{out}/notes.txt") == b"mine"
    assert storage.is_s3(root) or list(Path(root).iterdir()) == [Path(out)]


@pytest.mark.parametrize(
    ("keys", "kept"), [((None, None), ""), (("a", "a"), " unfinished"), (("a", "b"), "")]
)
def test_a_failure_leaves_the_output_whole_and_only_the_same_key_resumes(root, keys, kept):
    out = f"{root}/out"
    publish(out, "first")
    with pytest.raises(RuntimeError):
        publish(out, "unfinished", keys[0], fail=True)
    assert data(out) == "first"
    publish(out, "second", keys[1])
    assert data(out) == f"second{kept}"


def dying_at(fatal_call, monkeypatch, *functions):
    calls = count(1)
    for owner, name in functions:

        def dying(*arguments, original=getattr(owner, name), **options):  # noqa: B008
            if next(calls) >= fatal_call:
                raise KeyboardInterrupt
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, dying)


def test_a_death_at_any_step_of_the_swap_is_undone_and_never_published(tmp_path, monkeypatch):
    out = tmp_path / "out"
    publish(out, "a0 b0")
    (out / "notes.txt").write_text("mine")
    for step in count(1):
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            dying_at(step, patch, (os, "link"), (Path, "mkdir"), (local, "remove_files"))
            publish(out, "a1 b1")
            break
        assert storage.read_manifest(str(out), KIND)["content"] == data(out) == "a0 b0"
    assert step > 6 and data(out) == "a1 b1" and (out / "notes.txt").read_text() == "mine"


def test_a_death_at_any_step_on_s3_publishes_no_mix_and_loses_nothing(bucket, monkeypatch):
    out, published, windows = f"{bucket}/out", "a0 b0", 0
    publish(out, published)
    for step in count(1):
        content, has_died = f"a{step} b{step}", True
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            dying_at(step, patch, (s3_store, "remove"), (s3_store, "_copy"))
            publish(out, content, key=content)
            has_died = False
        if storage.exists(f"{out}/thing.json"):
            assert storage.read_json(f"{out}/thing.json")["content"] == data(out)
        else:
            windows += 1
        assert storage.read_manifest(out, KIND)["content"] == data(out) in (published, content)
        if not has_died:
            break
        storage.check_destination(out, KIND)
        published = data(out)
    assert windows >= 3 and len(everything(bucket)) == 3


def test_a_dead_swap_that_had_moved_only_some_old_files_aside_is_undone(tmp_path):
    """As c7b5daf left it, which moved files instead of linking them."""
    publish(out := tmp_path / "out", "a0 b0")
    (backup := tmp_path / ".out.partial/stage/old").joinpath("data").mkdir(parents=True)
    old = ["data/a0", "data/b0", "thing.json"]
    for path in old[1:]:
        (out / path).rename(backup / path)
    journal = {"stage": "stage", "manifest": "thing.json", "old": old, "new": ["thing.json"]}
    (tmp_path / ".out.partial/swap.json").write_text(json.dumps(journal))
    assert storage.read_manifest(str(out), KIND)["content"] == data(out) == "a0 b0"


def test_a_reader_notices_that_its_folder_was_replaced(root):
    publish(f"{root}/out", "first")
    manifest = storage.read_manifest(f"{root}/out", KIND)
    storage.check_unchanged(f"{root}/out", KIND, manifest)
    publish(f"{root}/out", "second")
    with pytest.raises(InputError, match="replaced while it was being read"):
        storage.check_unchanged(f"{root}/out", KIND, manifest)


def test_a_folder_of_other_files_is_refused(root):
    storage.write_bytes(f"{root}/out/deep/thesis.tex", b"")
    with pytest.raises(InputError, match="holds files and is not a tta4sr thing"):
        publish(f"{root}/out", "first")


def test_a_dead_runs_late_worker_cannot_write_into_the_next_run(root):
    with pytest.raises(KeyboardInterrupt), storage.publishing(f"{root}/out", KIND, "a") as dead:
        raise KeyboardInterrupt
    with storage.publishing(f"{root}/out", KIND, "b") as staging:
        storage.write_bytes(storage.join(dead.folder, "data", "late"), b"")
        storage.write_bytes(storage.join(staging.folder, "data", "own"), b"")
    assert data(f"{root}/out") == "own"


def test_two_runs_cannot_write_one_folder(root):
    with storage.publishing(f"{root}/out", KIND) as staging:
        storage.write_bytes(storage.join(staging.folder, "data", "first"), b"")
        with pytest.raises(InputError, match="another run is writing"):
            publish(f"{root}/out", "second")
        publish(f"{root}/out.partial", "another folder")
    assert data(f"{root}/out") == "first"


def test_of_runs_that_start_together_one_writes(root):
    start, refused = threading.Barrier(4), []

    def contend(number):
        start.wait()
        try:
            with swap.locked(f"{root}/out"):
                deadline = time.monotonic() + 20
                while len(refused) < 3 and time.monotonic() < deadline:
                    time.sleep(0.05)
        except InputError:
            refused.append(number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(contend, range(4)))
    assert len(refused) == 3 and not everything(root)


def test_a_stalled_writer_loses_its_lease_and_cannot_publish(bucket, monkeypatch):
    out = f"{bucket}/out"
    monkeypatch.setattr(lease, "SECONDS_BETWEEN_BEATS", 600)
    stalled = storage.publishing(out, KIND, "a")
    staging = stalled.__enter__()
    time.sleep(0.1)
    monkeypatch.setattr(lease, "SECONDS_BETWEEN_BEATS", 0.2)
    monkeypatch.setattr(lease, "SECONDS_UNTIL_DEAD", 0.5)
    with storage.publishing(out, KIND, "b") as successor:
        storage.write_bytes(f"{successor.folder}/data/second", b"")
        storage.write_bytes(f"{staging.folder}/data/late", b"")
        with pytest.raises(InputError, match="another run is writing"):
            stalled.__exit__(None, None, None)
    assert data(out) == "second"


def test_a_log_that_is_still_open_is_published_with_its_folder(root):
    with storage.publishing(f"{root}/out", KIND) as staging:
        log = storage.appending(f"{staging.folder}/data/log")
        Path(log.__enter__()).write_text("so far")
    log.__exit__(None, None, None)
    assert everything(root) == ["/out/data/log"]
    assert storage.read_bytes(f"{root}/out/data/log") == b"so far"


def test_a_file_appears_whole_or_not_at_all(root):
    content = bytes(range(256)) * 50_000  # several parts of an upload
    storage.write_bytes(f"{root}/file", content)
    with pytest.raises(KeyboardInterrupt), storage.writing(f"{root}/file") as path:
        Path(path).write_text("half")
        raise KeyboardInterrupt
    assert storage.read_bytes(f"{root}/file") == content and everything(root) == ["/file"]


def test_an_s3_home_holds_what_is_relative(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TTA4SR_HOME", "s3://shop/team/")
    (tmp_path / "job.yaml").touch()
    assert storage.resolve_output("./runs/a/") == "s3://shop/team/runs/a"
    assert storage.resolve_input("job.yaml") == str(tmp_path / "job.yaml")
    assert storage.resolve_output("/runs/a") == "/runs/a" and storage.home() == tmp_path


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "thing.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="upgrade tta4sr"):
        storage.read_manifest(str(tmp_path), KIND)


def interrupt(out, key, options, finished=True):
    guard = storage.WorkGuard(options, "epoch-*", force=False)
    with pytest.raises(KeyboardInterrupt), storage.publishing(out, KIND, key, guard) as staging:
        storage.write_bytes(f"{staging.work}/{'epoch-1' if finished else 'plan'}", b"")
        raise KeyboardInterrupt


def test_finished_work_is_not_discarded_for_other_options_unless_forced(root):
    interrupt(out := f"{root}/out", "a", {"learning_rate": 0.1})
    before, changed = everything(root), {"learning_rate": 0.2}
    with pytest.raises(InputError, match=r"a run with --learning-rate 0\.1; .* add --force"):
        interrupt(out, "b", changed)
    with pytest.raises(InputError, match=r"another command; .* delete .*\.out\.partial"):
        publish(out, "first")
    assert everything(root) == before
    with storage.publishing(out, KIND, "b", storage.WorkGuard(changed, "epoch-*", True)) as staging:
        assert not staging.resumed and not any("epoch" in file for file in everything(root))


@pytest.mark.parametrize(
    ("finished", "rate"), [(False, 0.2), (True, 0.1)], ids=["nothing finished", "replaced input"]
)
def test_work_that_is_not_worth_keeping_needs_no_force(root, finished, rate):
    interrupt(out := f"{root}/out", "a", {"rate": 0.1}, finished)
    with storage.publishing(out, KIND, "b", storage.WorkGuard({"rate": rate}, "*", False)) as stage:
        assert not stage.resumed


def test_a_killed_runs_scratch_is_removed_and_a_live_ones_is_not(root, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS_UNTIL_DEAD", 1)
    script = (
        "import os, sys\nfrom tta4sr import storage\n"
        "with storage.scratch_beside(sys.argv[1]) as work:\n"
        "    storage.write_bytes(work + '/histories', b'')\n"
        "    with storage.writing(sys.argv[1]):\n"
        "        os.kill(os.getpid(), 9)"
    )
    with storage.scratch_beside(f"{root}/live.csv") as live:
        storage.write_bytes(f"{live}/histories", b"")
        subprocess.run([sys.executable, "-c", script, f"{root}/monday.csv"])
        assert any("monday" in file and "histories" in file for file in everything(root))
        with storage.scratch_beside(f"{root}/tuesday.csv"):
            assert not any("monday" in file for file in everything(root))
        assert storage.exists(f"{live}/histories")
    assert not everything(root)


def test_files_that_the_first_release_was_moving_are_not_deleted(tmp_path):
    partial = Path(swap.partial_folder(str(tmp_path / "out")))
    partial.mkdir()
    (partial / "ready.json").write_text("{}")
    with pytest.raises(InputError, match="take what you need"):
        publish(tmp_path / "out", "new")
    assert (partial / "ready.json").exists()


def test_any_damaged_byte_of_a_parquet_file_gives_a_table_or_one_line(tmp_path):
    file, causes = tmp_path / "table.parquet", set()
    pq.write_table(pa.table({"a": pa.array([1, 2], pa.int8())}), file)
    whole = file.read_bytes()
    for at in range(len(whole)):
        for byte in b"A", b"\xff":
            file.write_bytes(whole[:at] + byte + whole[at + 1 :])
            try:
                storage.read_table(str(file))
            except InputError as error:
                causes.add(type(error.__cause__))
    assert pa.ArrowNotImplementedError in causes
