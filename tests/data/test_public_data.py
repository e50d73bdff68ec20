import gzip
import json
import random

import pytest

from tests.data.helpers import histories, prepared, sequences, write


def test_one_log_in_every_format(mirror, tmp_path):
    inputs = mirror.parent / "inputs"
    if not inputs.exists():
        pytest.skip(f"{inputs} does not exist")
    expected = json.loads((inputs / "expected.json").read_bytes())
    logs = sorted(set(inputs.iterdir()) - {inputs / "expected.json"})
    assert logs
    for log in logs:
        format = log.stem.removesuffix("-ratings") if log.stem.endswith("-ratings") else "auto"
        assert sequences(prepared(log, tmp_path, format=format)) == expected, log.name


@pytest.mark.parametrize(
    ("file", "counts"),
    [
        ("logs/video-pairs.txt.gz", [24_303, 10_672, 231_780]),
        ("logs/movielens-small.csv.gz", [671, 3_496, 90_072]),
        ("tta4sr/Sports.txt", [35_598, 18_357, 296_337]),
        ("s3rec/LastFM.txt", [1_090, 3_646, 52_551]),
    ],
)
def test_published_counts(mirror, tmp_path, file, counts):
    manifest = prepared(mirror / file, tmp_path).manifest
    assert [manifest[key] for key in ("users", "items", "interactions")] == counts


def test_beauty_in_file_order_is_the_papers(mirror, tmp_path):
    paper = mirror / "tta4sr/Beauty.txt"
    expected = {user: items for user, *items in map(str.split, paper.read_text().splitlines())}
    assert sequences(prepared(mirror / "logs/beauty.csv.gz", tmp_path, ties="file")) == expected
    assert histories(paper) == expected


def test_shuffling_beauty_changes_nothing(mirror, tmp_path):
    log = mirror / "logs/beauty.csv.gz"
    header, *rows = gzip.decompress(log.read_bytes()).splitlines()
    random.Random(0).shuffle(rows)
    shuffled = write(tmp_path, b"\n".join([header, *rows]), "beauty.csv")
    assert prepared(shuffled, tmp_path).manifest == prepared(log, tmp_path).manifest
