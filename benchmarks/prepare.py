"""`tta4sr prepare` on generated logs of two sizes, beside the same job in pandas.

    python benchmarks/prepare.py --folder SCRATCH [--rows 2000000 20000000] [--quoted]

Each job is a fresh process, timed without its imports, since a fixed start-up cost would flatter
the scaling. CPU seconds depend far less on other work on the machine than wall seconds do. Logs
that are already in the folder are reused.
"""

import argparse
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from importlib import import_module
from io import StringIO
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter, process_time

MIN_COUNT = 5


def generate(path: Path, rows: int, quoted: bool) -> None:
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
    ).write_csv(path, quote_style="non_numeric" if quoted else "never")


def with_tta4sr(log: str, out: str) -> list[int]:
    from tta4sr import prepare

    manifest = prepare(log, out=out, min_count=MIN_COUNT, split="last")
    return [manifest[key] for key in ("users", "items", "interactions")]


def with_pandas(log: str, out: str) -> list[int]:
    """Number the ids, order with hashed ties, drop repeats, take the core, split and write."""
    import numpy as np
    import pandas as pd
    import pyarrow as pa
    import pyarrow.parquet as pq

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
    return [len(lengths), len(present), len(frame)]


JOBS = {"tta4sr": with_tta4sr, "pandas": with_pandas}


def measure(job: str, log: str, out: str) -> dict:
    for module in ("tta4sr.commands", "tta4sr.data.build", "pandas", "pyarrow.parquet"):
        import_module(module)
    wall, cpu = perf_counter(), process_time()
    with redirect_stdout(StringIO()):
        counts = JOBS[job](log, out)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts KiB
    wall, cpu = perf_counter() - wall, process_time() - cpu
    return {"counts": counts, "wall": wall, "cpu": cpu, "peak": peak}


def in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="for the logs and outputs")
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--quoted", action="store_true", help="put the ids in quotes")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print("job             rows    wall s   ratio     CPU s   ratio   peak GB")
    counts: dict[int, list[int]] = {}
    for job in arguments.jobs:
        first = None
        for rows in arguments.rows:
            log = arguments.folder / f"log-{rows}{'-quoted' * arguments.quoted}.csv"
            if not log.exists():
                in_a_new_process(generate, log, rows, arguments.quoted)
            result = in_a_new_process(measure, job, str(log), str(arguments.folder / job))
            first = first or result
            times = "".join(
                f"{result[k]:10.1f}{result[k] / first[k]:7.1f}x" for k in ("wall", "cpu")
            )
            print(f"{job:8}{rows:12,}{times}{result['peak']:10.2f}", flush=True)
            if counts.setdefault(rows, result["counts"]) != result["counts"]:
                sys.exit(f"the jobs disagree: {counts[rows]} and {result['counts']}")


if __name__ == "__main__":
    main()
