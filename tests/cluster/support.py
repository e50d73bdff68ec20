import io
import shlex
import subprocess
import sys

import polars as pl
import pytest

from tests.commands.helpers import ROOT


def objects(s3, folder):
    """Name -> content of what lies under an s3:// folder, read without the product."""
    bucket, _, prefix = f"{folder}/".removeprefix("s3://").partition("/")
    listed = s3.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", [])
    return {
        key.removeprefix(prefix): s3.get_object(Bucket=bucket, Key=key)["Body"].read()
        for key in (entry["Key"] for entry in listed)
        if not key.endswith("/")
    }


def ranks_on_s3(s3, run):
    parts = [pl.read_parquet(io.BytesIO(part)) for part in objects(s3, f"{run}/ranks").values()]
    return pl.concat(parts).sort("policy", "seed", pl.exclude("policy", "seed", "rank"))


def run_with_own_disk(folder, size, *arguments):
    """Run Python with a small file system at `folder` that no other process sees."""
    mount = shlex.join(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", str(folder)])
    alone = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if subprocess.run(shlex.join([*alone, mount]), shell=True, capture_output=True).returncode:
        pytest.skip("needs `unshare --mount`")
    python = shlex.join([sys.executable, *map(str, arguments)])
    command = [*alone, f"{mount} && exec {python}"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=400)
