"""`tta4sr prepare` on generated logs of two sizes, beside the same job in pandas.

    python benchmarks/prepare.py --folder SCRATCH [--rows 2000000 20000000]

Each job is a fresh process. Its seconds are given with and without imports, because a fixed
start-up cost would flatter the scaling. Logs that are already in the folder are reused.
"""

import argparse
import json
import resource
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from time import perf_counter

MIN_COUNT = 5


def generate(path: Path, rows: int) -> None:
    """Rows in no order, text ids, skewed users and items, and times to the day so that some tie."""
    import numpy as np
    import polars as pl

    random = np.random.default_rng(0)
    pl.DataFrame(
        {
            "user_id": (random.random(rows) ** 2 * (rows // 10)).astype(np.int64),
            "item_id": (random.random(rows) ** 3 * (rows // 25)).astype(np.int64),
            "rating": random.integers(1, 6, rows),
            "timestamp": 1_700_006_400 + 86_400 * random.integers(0, 365, rows),
        }
    ).with_columns(
        pl.format("customer-{}", "user_id").alias("user_id"),
        pl.format("sku-{}", "item_id").alias("item_id"),
    ).write_csv(path)


def with_tta4sr(log: str, out: str) -> tuple[float, list[int]]:
    from tta4sr import prepare

    for module in ("tta4sr.data.build", "pandas"):  # PyArrow imports pandas where it is installed
        import_module(module)

    start = perf_counter()
    manifest = prepare(log, out=out, min_count=MIN_COUNT)
    return perf_counter() - start, [manifest[key] for key in ("users", "items", "interactions")]


def with_pandas(log: str, out: str) -> tuple[float, list[int]]:
    """Number the ids, order with hashed ties, drop repeats, take the core, split and write."""
    import numpy as np
    import pandas as pd
    import pyarrow as pa
    import pyarrow.parquet as pq

    start = perf_counter()
    types = {"user_id": "str", "item_id": "str", "timestamp": "int64"}
    frame = pd.read_csv(log, usecols=list(types), dtype=types, na_filter=False)
    frame["user_id"], user_ids = pd.factorize(frame["user_id"], sort=True)
    frame["item_id"], item_ids = pd.factorize(frame["item_id"], sort=True)
    frame["lot"] = pd.util.hash_pandas_object(frame, index=False)
    frame = frame.sort_values(["user_id", "timestamp", "lot"]).drop(columns="lot")
    frame = frame.drop_duplicates(["user_id", "item_id"])
    while True:
        users, items = frame["user_id"].to_numpy(), frame["item_id"].to_numpy()
        kept = (np.bincount(users)[users] >= MIN_COUNT) & (np.bincount(items)[items] >= MIN_COUNT)
        if kept.all():
            break
        frame = frame[kept]
    lengths = frame.groupby("user_id").size()
    indices, present = pd.factorize(frame["item_id"], sort=True)
    offsets = np.concatenate([[0], lengths.cumsum()])
    sequences = {
        "user_id": user_ids[lengths.index],
        "items": pa.ListArray.from_arrays(offsets, indices.astype(np.int32)),
        "times": pa.ListArray.from_arrays(offsets, frame["timestamp"].to_numpy() * 10**9),
        "validation_start": lengths - 2,
        "test_start": lengths - 1,
    }
    Path(out).mkdir(exist_ok=True)
    pq.write_table(pa.table(sequences), f"{out}/sequences.parquet", 2048, compression="zstd")
    pq.write_table(pa.table({"item_id": item_ids[present]}), f"{out}/items.parquet")
    return perf_counter() - start, [len(lengths), len(present), len(frame)]


JOBS = {"tta4sr": with_tta4sr, "pandas": with_pandas}


def measure(job: str, log: Path) -> dict:
    start = perf_counter()
    command = [sys.executable, __file__, "--folder", str(log.parent), "--job", job, str(log)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1]) | {"whole": perf_counter() - start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="for the logs and outputs")
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        job, log = arguments.job
        if job == "generate":
            return generate(Path(log), arguments.rows[0])
        seconds, counts = JOBS[job](log, str(arguments.folder / job))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts KiB
        return print(json.dumps({"work": seconds, "counts": counts, "peak": peak}))

    arguments.folder.mkdir(parents=True, exist_ok=True)
    print(f"{'job':8}{'rows':>12}{'whole s':>10}{'work s':>10}{'peak GB':>10}{'work ratio':>12}")
    smallest = {}
    for rows in arguments.rows:
        log = arguments.folder / f"log-{rows}.csv"
        if not log.exists():  # in a child, since children inherit this process's peak memory
            flags = ["--folder", str(log.parent), "--rows", str(rows), "--job", "generate"]
            subprocess.run([sys.executable, __file__, *flags, str(log)], check=True)
        results = {job: measure(job, log) for job in JOBS}
        if results["tta4sr"]["counts"] != results["pandas"]["counts"]:
            sys.exit(f"the two jobs disagree: {results}")
        for job, result in results.items():
            ratio = result["work"] / smallest.setdefault(job, result["work"])
            figures = "{whole:10.1f}{work:10.1f}{peak:10.2f}".format(**result)
            print(f"{job:8}{rows:12,}{figures}{ratio:11.1f}x", flush=True)
    return None


if __name__ == "__main__":
    main()
