"""Whatever happens to the process that replaces a policy, a reader finds the old or the new."""

import os
import shutil
import signal
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

from tests.released import make_replay
from tests.released.test_promises import HERE
from tta4sr import InputError, Recommender, storage
from tta4sr.inference import serving
from tta4sr.policy.stored import FORMAT
from tta4sr.report.run_folder import SWEEP
from tta4sr.storage import lease, local, s3
from tta4sr.storage.files import all_files

FILES = HERE / "c7b5daf/replay"
OLD, NEW = "refreshed", "sweep/finalists/control"


@pytest.fixture(params=["local", pytest.param("s3", marks=pytest.mark.slow)])
def root(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS_BETWEEN_BEATS", 0.1)
    monkeypatch.setattr(lease, "SECONDS_UNTIL_DEAD", 0.05)
    return str(tmp_path) if request.param == "local" else request.getfixturevalue("bucket")


def served(policy):
    found = Recommender.load(FILES / "model", policy).recommend(make_replay.HISTORIES[:4])
    return [one.items for one in found]


@pytest.fixture(scope="module")
def lists():
    old, new = served(FILES / OLD), served(FILES / NEW)
    assert old != new
    return {OLD: old, NEW: new}


def publish(source, out, kind=FORMAT, places=("",)):
    with storage.publishing(out, kind) as staging:
        storage.write_manifest(staging.folder, kind, {"source": source})
        for place in places:
            for name in "policy.json", "evidence.parquet":
                storage.copy(str(FILES / source / name), f"{staging.folder}{place}/{name}")


def is_killed_at(step, work):
    """Run `work` in a child, which is killed before its `step`th change to the published files."""
    if child := os.fork():
        status = os.waitpid(child, 0)[1]
        assert status in (0, signal.SIGKILL)
        return bool(status)
    calls = count(1)

    def dying(original):
        def call(*arguments, **options):
            if next(calls) >= step:
                os.kill(os.getpid(), signal.SIGKILL)
            return original(*arguments, **options)

        return call

    try:
        for owner, name in (
            (os, "link"),
            (local, "remove_files"),
            (s3, "remove_files"),
            (s3, "_copy"),
        ):
            setattr(owner, name, dying(getattr(owner, name)))
        work()
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.parametrize(
    ("kind", "places"), [(FORMAT, [""]), (SWEEP, ["/finalists/blend"])], ids=["policy", "finalist"]
)
def test_after_a_kill_at_any_step_a_reader_finds_a_whole_policy(root, lists, kind, places):
    out, without_manifest = f"{root}/today", 0
    for step in count(1):
        publish(OLD, out, kind, places)  # which also has to clear up after the last kill
        was_killed = is_killed_at(step, lambda: publish(NEW, out, kind, places))
        without_manifest += not storage.exists(f"{out}/{kind.manifest}")
        before = sorted(all_files(root, recursive=True))
        for given in out + places[0], f"{out}{places[0]}/policy.json":
            assert served(given) in (lists.values() if was_killed else [lists[NEW]])
        assert sorted(all_files(root, recursive=True)) == before  # so it needs no right to write
        if not was_killed:
            break
    assert without_manifest >= 3


def test_a_kill_while_a_dead_swap_is_undone_loses_nothing(tmp_path, monkeypatch, lists):
    monkeypatch.chdir(tmp_path)
    out = str(tmp_path / "today")
    for step in count(1):
        publish(OLD, out)
        assert is_killed_at(6, lambda: publish(NEW, out)) and not Path(out, "policy.json").exists()
        was_killed = is_killed_at(step, lambda: storage.check_destination(out, FORMAT))
        assert served("today") == lists[OLD]  # a bare name, which could also be policy text
        if not was_killed:
            break
    assert step > 3


@pytest.mark.parametrize("moment", ["load_engine", "HistoryReader"])
def test_a_load_that_a_swap_overtakes_gives_the_new_policy(root, lists, monkeypatch, moment):
    publish(OLD, out := f"{root}/today")
    original = getattr(serving, moment)

    def overtaken(*arguments):
        monkeypatch.setattr(serving, moment, original)
        publish(NEW, out)
        return original(*arguments)

    monkeypatch.setattr(serving, moment, overtaken)
    assert served(out) == lists[NEW]


def test_loads_succeed_while_swaps_follow_each_other(root, lists):
    publish(OLD, out := f"{root}/today")
    done = threading.Event()

    def keep_swapping():
        for turn in count():
            publish((NEW, OLD)[turn % 2], out)
            if done.wait(0.05):
                return

    with ThreadPoolExecutor(1) as pool:
        swaps = pool.submit(keep_swapping)
        try:
            assert all(served(out) in lists.values() for _ in range(4))
        finally:
            done.set()
        swaps.result()


def test_a_damaged_policy_is_still_refused(root):
    publish(OLD, out := f"{root}/today")
    storage.copy(str(FILES / NEW / "evidence.parquet"), f"{out}/evidence.parquet")
    with pytest.raises(InputError, match=r"today/evidence\.parquet is not the index"):
        served(out)


def test_a_disk_without_hard_links_gets_copies(tmp_path, lists, monkeypatch):
    def unsupported(*arguments, **options):
        raise PermissionError

    monkeypatch.setattr(os, "link", unsupported)
    publish(OLD, out := str(tmp_path / "today"))
    assert is_killed_at(6, lambda: publish(NEW, out)) and served(out) == lists[OLD]
    publish(NEW, out)
    assert served(out) == lists[NEW]


def test_a_file_is_synced_before_it_gets_its_name_and_its_folder_after(tmp_path, monkeypatch):
    publish(OLD, out := str(tmp_path / "today"))
    synced, unsynced_folders, fsync = set(), set(), os.fsync

    def syncing(descriptor):
        synced.add(inode := os.fstat(descriptor).st_ino)
        unsynced_folders.discard(inode)
        fsync(descriptor)

    def naming(original):
        def call(source, target):
            folder = Path(target).parent.stat().st_ino
            assert source.stat().st_ino in synced
            if Path(target) == Path(out, "policy.json"):  # it vouches for all that came before
                assert not unsynced_folders
            assert unsynced_folders <= {folder}
            unsynced_folders.add(folder)
            original(source, target)

        return call

    monkeypatch.setattr(os, "fsync", syncing)
    monkeypatch.setattr(os, "link", naming(os.link))
    monkeypatch.setattr(Path, "replace", naming(Path.replace))
    publish(NEW, out)
    assert synced and not unsynced_folders


def test_every_file_gets_the_mode_of_the_umask(tmp_path):
    from tta4sr.parts.model_tables.table_file import TableFile

    fingerprint = storage.read_json(str(FILES / "model/model.json"))["fingerprint"]
    tables = TableFile(str(FILES / "answers/answers.safetensors"), fingerprint).read()
    before = os.umask(0o027)
    try:
        TableFile(str(tmp_path / "answers.safetensors"), fingerprint).write(tables)
    finally:
        os.umask(before)
    assert tables and stat.S_IMODE((tmp_path / "answers.safetensors").stat().st_mode) == 0o640


def test_a_cache_that_cannot_be_opened_is_computed_again(tmp_path):
    cache = shutil.copytree(FILES / "answers", tmp_path / "answers") / "answers.safetensors"
    cache.unlink()
    cache.mkdir()  # unlike a mode, this also stops root
    assert served(cache.parent) == served(FILES / "answers")
