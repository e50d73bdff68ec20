import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.data.helpers import prepared, write
from tta4sr import InputError, prepare
from tta4sr.data import paper
from tta4sr.workflows.datasets import open_dataset
from tta4sr.workflows.models import open_model

CONTENT = "".join(f"{user}\t1\t2\t3\t4\t5\n" for user in range(5))


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A loopback server in place of the paper's repository, with a small Beauty.txt."""
    root = tmp_path / "site"
    write(root, CONTENT, "SASRec/data/Beauty.txt")
    handler = partial(SimpleHTTPRequestHandler, directory=root)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(paper, "BASE_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setitem(paper.SHA256, "beauty", hashlib.sha256(CONTENT.encode()).hexdigest())
        monkeypatch.setenv("TTA4SR_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("TTA4SR_MIRROR", raising=False)
        monkeypatch.chdir(tmp_path)
        yield root / "SASRec/data"
        server.shutdown()


def test_downloads_once(site, tmp_path):
    path = Path(paper.fetch("beauty"))
    (site / "Beauty.txt").unlink()
    assert paper.fetch("beauty") == str(path)
    assert path.read_text() == CONTENT and path.is_relative_to(tmp_path / "cache")


def test_a_bad_download_is_refused_and_not_kept(site, tmp_path):
    write(site, "other", "Beauty.txt")
    with pytest.raises(InputError, match="wrong checksum"):
        paper.fetch("beauty")
    with pytest.raises(InputError, match=r"cannot download.*TTA4SR_MIRROR"):
        paper.fetch("sports")
    assert not list((tmp_path / "cache").rglob("*.txt"))


def test_every_file_has_a_checksum():
    assert {*paper.SHA256, *paper.GIT_BLOB_IDS} == {*paper.DATASETS, *paper.WEIGHTS}


def test_a_blob_id_is_the_one_in_the_papers_repository(mirror):
    content = Path(paper.fetch("beauty")).read_bytes()
    assert paper.git_blob_id(content) == "ff15ea8f385c8b0ae0b62859aaa59f725f9fa135"


def test_a_file_without_a_sha256_is_checked_by_its_blob_id(site, tmp_path, monkeypatch):
    write(site, "test content\n", "Yelp.txt")
    with pytest.raises(InputError, match="wrong checksum"):
        paper.fetch("yelp")
    assert not list((tmp_path / "cache").rglob("*.txt"))
    from_git = "d670460b4b4aece5915caf5c68d12f560a9fe3e4"  # `git hash-object` of that file
    monkeypatch.setitem(paper.GIT_BLOB_IDS, "yelp", from_git)
    assert Path(paper.fetch("yelp")).read_text() == "test content\n"


def test_a_mirror_is_checked_too(site, tmp_path, monkeypatch):
    monkeypatch.setenv("TTA4SR_MIRROR", str(tmp_path))
    with pytest.raises(InputError, match="does not exist"):
        paper.fetch("beauty")
    copy = write(tmp_path, CONTENT, "tta4sr/Beauty.txt")
    assert paper.fetch("beauty") == str(copy)
    copy.write_text("other")
    with pytest.raises(InputError, match="checksum"):
        paper.fetch("beauty")


def test_a_name_is_prepared_once_and_a_folder_wins(site, tmp_path, capsys):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(open_dataset, ["beauty"] * 2)
    assert first == second and first.manifest["name"] == "beauty"
    assert not capsys.readouterr().out
    assert prepared("beauty", tmp_path).fingerprint == first.fingerprint
    (tmp_path / "dataset").rename("beauty")
    assert open_dataset("beauty").location == str(tmp_path / "beauty")


def test_a_folder_of_outputs_is_not_taken_for_the_log_of_that_name(site, tmp_path):
    assert prepare("beauty", out="beauty") == prepare("beauty", out="beauty")
    write(tmp_path, "u1 a b c", "home/log.txt")
    assert prepare("home", out="mine", format="sequences", min_count=1)["users"] == 1


def test_named_weights_are_imported_once(mirror, tmp_path, monkeypatch):
    monkeypatch.setenv("TTA4SR_CACHE", str(tmp_path))
    card = open_model("sasrec-beauty")
    monkeypatch.setenv("TTA4SR_MIRROR", str(tmp_path / "absent"))
    assert open_model("sasrec-beauty") == card and len(card.catalogue) == 12_101
