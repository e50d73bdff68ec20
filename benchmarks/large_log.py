"""A generated log of 30 million events: a sweep, and the nightly path beside a tenth of its users.

    python -m benchmarks.large_log FOLDER [--events 30000000] [--steps prepare sweep ...]

The model is an untrained SASRec, and the policy TMask-R with a replay's evidence by ids.
Each step is a fresh process, timed without its imports, since a fixed cost would flatter the
scaling. Its memory is that of all its processes together. Logs in the folder are reused.
"""

import argparse
import io
import resource
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import redirect_stdout, suppress
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter

import numpy as np
import polars as pl
import psutil

import tta4sr
from benchmarks.sweep import timed_sweep

EVENTS_PER_USER, EVENTS_PER_ITEM, EVENTS_PER_SERVED_USER = 15, 60, 300
STEPS = "prepare", "refresh", "recommend", "sweep"


def write_logs(folder, events):
    """A year of events in time order, with text ids. Users and items are paired at random, which
    gives more distinct pairs than a real log has."""
    random = np.random.default_rng(0)
    users, items = events // EVENTS_PER_USER, events // EVENTS_PER_ITEM

    def drawn(weights):
        counts = 1 + random.multinomial(events - len(weights), weights / weights.sum())
        return random.permutation(np.arange(len(weights), dtype=np.int32).repeat(counts))

    user = drawn(random.lognormal(0, 1, users))
    item = drawn(random.permutation(1 / (np.arange(items) + 300)))
    time = 1_700_000_000 + np.sort(random.integers(365 * 86_400, size=events))
    log = pl.LazyFrame({"user": user, "item": item, "timestamp": time})
    is_served = pl.col("user") < events // EVENTS_PER_SERVED_USER
    for name, rows in {"whole": log, "tenth": log.filter(pl.col("user") % 10 == 0)}.items():
        (folder / name).mkdir(exist_ok=True)
        for file, part in {"served.csv": rows.filter(is_served), "log.csv": rows}.items():
            ids = {"user": pl.format("customer-{}", "user"), "item": pl.format("sku-{}", "item")}
            part.with_columns(**ids).sink_csv(folder / name / file)


def write_model_and_policy(folder):
    from benchmarks.scale import UNTRAINED
    from tta4sr.backbones.card import ModelCard
    from tta4sr.backbones.catalogue import Catalogue
    from tta4sr.backbones.model import Model, build
    from tta4sr.data.dataset import Dataset
    from tta4sr.data.schedule import pace, validation_period
    from tta4sr.policy.rules import CandidateRules, HistoryOptions
    from tta4sr.policy.schema import ReplayTerms
    from tta4sr.policy.stored import StoredPolicy
    from tta4sr.policy.text import Policy
    from tta4sr.search.space import Space

    data, model = Dataset.open(str(folder / "whole/data")), str(folder / "model")
    ids = data.items["item_id"].combine_chunks()
    backbone = build("sasrec", {"items": len(ids)})
    catalogue = Catalogue(ids, np.ones(len(ids), np.int64))
    Model("sasrec", backbone.config, backbone, catalogue).save(model, UNTRAINED)
    space = Space.read("default").for_replay(pace(data), validation_period(data))
    space = space.for_kinds([]).only(lambda x: not (x.scope or x.fade or x.needs("item text")))
    policy = Policy.parse("+".join(["tmask_r", *space.blend]))
    rules = CandidateRules(), HistoryOptions.of(data.manifest["options"])
    (folder / "policy").mkdir(exist_ok=True)
    fingerprint, terms = ModelCard.open(model).fingerprint, ReplayTerms("1d", "1d", {})
    StoredPolicy(policy, 0, *rules, fingerprint, replay=terms).write(str(folder / "policy"))


def run_step(step, own):
    """Its seconds, and the peak bytes of this process."""
    model, policy, log = own.parent / "model", own.parent / "policy", own / "log.csv"
    modules, given = {
        "prepare": (["data.build"], {"log": log, "split": "replay", "out": own / "data"}),
        "refresh": (
            ["ingest.histories", "parts.evidence.index", "parts.evidence.pairs"],
            {"model": model, "policy": policy, "input": log, "out": own / "today"},
        ),
        "recommend": (
            ["ingest.histories"],
            {"model": model, "policy": own / "today", "input": own / "served.csv"}
            | {"out": own / "top.parquet"},
        ),
    }[step]
    for module in modules:
        import_module(f"tta4sr.{module}")
    call, started = getattr(tta4sr, step), perf_counter()
    with redirect_stdout(io.StringIO()):
        call(**given)
    return perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def watched(function, *arguments):
    """Its result from a new process, and the peak bytes of that process with all that it starts."""
    peak = 0
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        future = pool.submit(function, *arguments)
        while wait([future], timeout=3).not_done:
            with suppress(psutil.Error):
                processes = psutil.Process().children(recursive=True)
                peak = max(peak, sum(one.memory_full_info().pss for one in processes))
        return future.result(), peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda given: Path(given).resolve())
    parser.add_argument("--events", type=int, default=30_000_000)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    arguments = parser.parse_args()
    (folder := arguments.folder).mkdir(parents=True, exist_ok=True)
    if not (folder / "tenth/log.csv").exists():
        watched(write_logs, folder, arguments.events)
    for step in arguments.steps:
        if step != "prepare" and not (folder / "policy").exists():
            watched(write_model_and_policy, folder)
        if step == "sweep":
            timed_sweep("sweep, whole", folder / "whole/data", folder / "model", folder / "sweep")
            continue
        seconds = {}
        for name in "tenth", "whole":
            (seconds[name], own), together = watched(run_step, step, folder / name)
            memory = f"{max(own, together) / 1e9:.2f} GB, the driver {own / 1e9:.2f} GB"
            print(f"{step}, {name}: {seconds[name]:.1f} s, {memory}", flush=True)
        print(f"{step}: {seconds['whole'] / seconds['tenth']:.1f}x", flush=True)


if __name__ == "__main__":
    main()
