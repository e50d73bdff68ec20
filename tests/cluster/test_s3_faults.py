"""Stores that fail an upload, and stores that are only like S3."""

from itertools import count

import pytest

from tests import toy
from tests.cluster.proxy import error, s3_proxy
from tests.cluster.support import objects
from tests.data.helpers import as_csv, write
from tta4sr import InputError, prepare, recommend, storage

FAILURES = {
    "refused": error(403, "AccessDenied"),
    "lost": (200, {"ETag": '"0"'}, b"<CopyObjectResult><ETag>0</ETag></CopyObjectResult>"),
}


@pytest.fixture
def proxy(s3):
    with s3_proxy() as state:
        yield state


def log_of(users, folder):
    rows = [(f"u{user}", f"i{user + time}", time) for user in range(users) for time in range(3)]
    return write(folder, as_csv(rows), f"{users}.csv")


def is_upload(request):
    """Of content, and not of a folder's marker, the lease or the probe for permission."""
    path = request.path.partition("?")[0]
    is_content = not path.endswith(("/", ".tmp")) and ".lock" not in path
    return request.command in ("PUT", "POST") and is_content and "delete" not in request.path


@pytest.mark.parametrize("failure", FAILURES.values(), ids=FAILURES)
@pytest.mark.parametrize("command", ["prepare", "recommend"])
def test_whichever_upload_fails_the_earlier_output_is_whole(
    s3, bucket, proxy, tmp_path, command, failure
):
    toy.model().save(model := str(tmp_path / "model"), {})

    def run(users):
        if command == "prepare":
            return prepare(
                log_of(users, tmp_path), out=f"{bucket}/out/data", min_count=1, split="last"
            )
        out = f"{bucket}/out/top.csv"
        return recommend(model=model, input=log_of(users, tmp_path), out=out, actors=0)

    def published():
        found = objects(s3, f"{bucket}/out")
        return {name: content for name, content in found.items() if not name.startswith(".")}

    later, earlier = run(20) and published(), run(4) and published()
    unnoticed = 0
    for step in count(1):
        uploads = count(1)
        proxy.intercept = lambda r, n=uploads, at=step: is_upload(r) and next(n) == at and failure
        try:
            run(20)
        except (OSError, InputError):
            assert published() == earlier, step
            continue
        assert published() == later
        if next(uploads) == step:  # there was no upload left to fail
            break
        unnoticed += 1
        run(4)
    # One upload only tests that the manifest can be written, and to lose that one changes nothing.
    assert step > 4 and unnoticed == ((command, failure) == ("prepare", FAILURES["lost"]))


def test_a_large_upload_that_fails_as_it_closes_is_an_error(s3, bucket, proxy):
    storage.write_bytes(file := f"{bucket}/file", b"good")
    proxy.intercept = lambda r: r.command == "POST" and "uploadId" in r.path and FAILURES["refused"]
    with pytest.raises(OSError, match="cannot write"):
        storage.write_bytes(file, bytes(12_000_000))
    assert objects(s3, bucket) == {"file": b"good"}


def test_a_store_without_checksums_or_batch_deletes(s3, bucket, proxy, tmp_path):
    def like_google(request):
        has_checksum = any("checksum" in name.lower() for name in request.headers)
        return (has_checksum or "?delete" in request.path) and error(400, "InvalidArgument")

    proxy.intercept = like_google
    for users in 4, 20:
        made = prepare(log_of(users, tmp_path), out=f"{bucket}/a", min_count=1, split="last")
        assert made["users"] == users
    assert all(name.startswith("a/") for name in objects(s3, bucket))


def test_a_bucket_in_another_region(s3, bucket, proxy):
    moved = error(301, "PermanentRedirect", **{"x-amz-bucket-region": "eu-north-1"})
    proxy.intercept = lambda r: "/eu-north-1/" not in r.headers["Authorization"] and moved
    storage.write_bytes(f"{bucket}/file", b"here")
    assert storage.read_bytes(f"{bucket}/file") == b"here"
