"""The server follows its policy's folder, and stops, without failing a request."""

import json
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle

import polars as pl
import psutil
import pytest

from tests.commands.helpers import ROOT
from tests.conftest import wait_until
from tests.released.make_replay import HISTORIES
from tests.server.support import BLEND, EVIDENCE, FILES, MODEL, call, in_process, running
from tta4sr import refresh, storage
from tta4sr.policy.stored import FORMAT

QUERIES = [{"history": history} for history in HISTORIES]


def publish(source, out):
    """As `refresh` does."""
    with storage.publishing(str(out), FORMAT) as staging:
        for name in "evidence.parquet", "policy.json":
            storage.copy(str(source / name), f"{staging.folder}/{name}")


@contextmanager
def under_load(server, clients=4):
    """Yields a list that gets each request's number, status, answer and version. No client
    retries, and they keep their connections open until the server asks them not to."""
    found, stop = [], threading.Event()

    def client():
        with server.connect() as connection:
            for number, query in cycle(enumerate(QUERIES)):
                if stop.is_set():
                    return
                status, answer, headers = call(connection, "/recommend", query)
                found.append((number, status, answer, headers["Policy-Version"]))

    with ThreadPoolExecutor(clients) as pool:
        turns = [pool.submit(client) for _ in range(clients)]
        try:
            yield found
        finally:
            stop.set()
        for turn in turns:
            turn.result()


def swap(server, change, workers=1):
    """The version that is served once `change` has taken effect."""
    before = server.health()["version"]
    change()
    wait_until(lambda: server.health()["version"] != before)
    wait_until(lambda: len(server.process.children()) == workers)
    return server.health()["version"]


def test_twenty_swaps_under_load_fail_no_request_and_mix_no_policies(tmp_path):
    publish(EVIDENCE, today := tmp_path / "today")
    lists = {policy: in_process(policy, QUERIES) for policy in (EVIDENCE, BLEND)}
    assert lists[EVIDENCE] != lists[BLEND]
    flags = f"--model={MODEL}", f"--policy={today}", "--workers=2"
    with running(tmp_path, *flags) as server:
        versions, memory, files = {server.health()["version"]: EVIDENCE}, [], []
        with under_load(server) as found:
            for number, policy in enumerate([BLEND, EVIDENCE] * 10):
                if number == 9:
                    whole, version = (policy / "evidence.parquet").read_bytes(), found[-1][-1]
                    (today / "evidence.parquet").write_bytes(whole[: len(whole) // 2])
                    shutil.copy(policy / "policy.json", today)
                    wait_until(lambda: server.health()["refused"])
                    assert server.health()["version"] == version
                    assert server.metric("tta4sr_refused") == 1
                    assert "still serving the earlier policy" in server.log.read_text()
                version = swap(server, lambda: publish(policy, today), 2)  # noqa: B023
                assert versions.setdefault(version, policy) == policy
                wait_until(lambda: found and found[-1][-1] == version)  # noqa: B023
                assert not server.health()["refused"]
                memory.append(server.process.memory_info().rss)
                files.append(server.process.num_fds())
        assert server.metric('tta4sr_request_seconds_count{status="200"}') == len(found)
    for number, status, answer, version in found:
        assert (status, answer) == (200, lists[versions[version]][number])
    assert memory[-1] < memory[3] + 5 * 2**20
    # Any one count may catch the server while it looks at its folder, or lets go of a worker.
    assert min(files[-5:]) == min(files[3:8])


@pytest.mark.slow
def test_it_follows_a_folder_on_s3(bucket, tmp_path):
    publish(EVIDENCE, today := f"{bucket}/today")
    with running(tmp_path, f"--model={MODEL}", f"--policy={today}", "--workers=1") as server:
        with under_load(server, 1) as found:
            swap(server, lambda: publish(BLEND, today))
        assert {status for _, status, *_ in found} == {200}
        assert server.call("/recommend", QUERIES[1])[1] == in_process(BLEND, QUERIES)[1]


def test_it_follows_a_link_and_outlives_its_folder_and_a_worker(tmp_path):
    (link := tmp_path / "current").symlink_to(EVIDENCE)
    with running(tmp_path, f"--model={MODEL}", f"--policy={link}", "--workers=1") as server:
        server.process.send_signal(signal.SIGHUP)
        link.unlink()
        wait_until(lambda: server.health()["refused"])
        (worker,) = server.process.children()
        worker.kill()
        wait_until(lambda: "starting another" in server.log.read_text())
        assert server.call("/recommend", QUERIES[1])[1] == in_process(EVIDENCE, QUERIES)[1]
        swap(server, lambda: link.symlink_to(BLEND))
        assert server.call("/recommend", QUERIES[1])[1] == in_process(BLEND, QUERIES)[1]

        (worker,) = server.process.children()
        server.process.kill()
        wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


def test_a_copy_that_lacks_the_table_of_items_is_refused(tmp_path):
    given = {"model": MODEL, "policy": EVIDENCE, "input": FILES / "log.csv", "force": True}
    titles = pl.DataFrame({"item_id": ["i1", "i2"], "categories": ["a", "b"]})
    refresh(**given, titles=titles, out=(today := tmp_path / "today"))
    query = {"history": [], "categories": ["A", " a"] * 100_000}
    with running(tmp_path, f"--policy={today}", "--workers=1") as server:
        (today / "item_table.parquet").unlink()
        wait_until(lambda: "item_table.parquet is missing" in server.log.read_text())
        assert server.call("/recommend", query)[1]["items"] == ["i1"]


OWN = """
import tta4sr

@tta4sr.operator
def own(batch):
    return tta4sr.Views(batch.items)
"""


def test_own_code_that_fails_or_was_edited_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{ROOT}")
    (tmp_path / "good.py").write_text(OWN)
    (tmp_path / "bad.py").write_text(OWN.replace("batch.items", "1 / 0"))
    stored = json.loads((BLEND.parent / "none/policy.json").read_text())

    def write(policy):
        storage.write_json(str(tmp_path / "policy.json"), stored | {"policy": policy})

    write("good.own")
    with running(tmp_path, f"--model={MODEL}", f"--policy={tmp_path}", "--workers=1") as server:
        first = server.health()["version"]
        write("bad.own")
        wait_until(lambda: "ZeroDivisionError" in server.log.read_text())
        (tmp_path / "good.py").write_text(OWN + "EDITED = True\n")
        write("good.own:weight=2")
        wait_until(lambda: "restart the server" in server.log.read_text())
        assert server.health()["version"] == first


def test_sigterm_drains(tmp_path):
    body = json.dumps(QUERIES[1]).encode()
    with (
        running(tmp_path, f"--model={MODEL}", "--workers=1") as server,
        server.connect() as begun,
        server.connect() as idle,
    ):
        for connection in begun, idle:
            call(connection, "/health")
        begun.request("POST", "/recommend", body[:5], {"Content-Length": str(len(body))})
        server.process.send_signal(signal.SIGTERM)
        time.sleep(1)
        with pytest.raises(ConnectionRefusedError):
            server.health()
        begun.send(body[5:])
        assert [json.load(begun.getresponse())] == in_process(None, QUERIES[1:2])
        status, _, headers = call(idle, "/recommend", body)
        assert status == 200 and headers["Connection"] == "close"
        assert server.process.wait(30) == 0
    assert len(server.log.read_text().splitlines()) == 1
