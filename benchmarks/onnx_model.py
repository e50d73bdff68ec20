"""A SASRec as an ONNX graph: TMask-R against a plain loop over the same graph, and against the
model itself.

    python -m benchmarks.onnx_model DATASET MODEL SCRATCH [--users 2000] [--turns 3]

The loop and the engine take turns on a sample of users, on one thread. Then `eval` ranks all users
with both forms of the model through Ray, while this watches the memory of its processes.
"""

import argparse
import json
import os
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
import torch

import tta4sr
from benchmarks.scale import peaks_of
from tests import plain
from tests.opaque.graphs import export_sasrec
from tta4sr.backbones.model import Model
from tta4sr.data.dataset import Dataset
from tta4sr.inference.engine import Engine
from tta4sr.policy.text import Policy

SIGMA, VIEWS = 0.5, 10
POLICY = f"tmask_r:sigma={SIGMA},m={VIEWS}"


def plain_session(file):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])


def plain_ranks(session, window, histories, targets):
    """As tests/plain.py: batches of 256, with a call and a full score matrix per view."""
    ranks = []
    for start in range(0, len(histories), plain.BATCH):
        batch, total = histories[start : start + plain.BATCH], 0
        for _ in range(VIEWS):
            views = [([-1] * window + plain.tmask_r(one, SIGMA))[-window:] for one in batch]
            total = total + session.run(None, {"history": np.array(views) + 1})[0]
        scores = torch.from_numpy(total[:, 1:-1])
        ranks += plain.rank(scores, batch, targets[start : start + plain.BATCH])
    return ranks


def compare_speed(file, model, dataset, users, turns):
    engine, data = Engine.load(str(model), torch.device("cpu")), Dataset.open(str(dataset))
    cases = data.requests("test").translate(engine.candidates.numbers(data.items["item_id"]))
    cases = cases.take(np.random.default_rng(0).permutation(len(cases))[:users])
    given = plain_session(file), engine.model.backbone.window, cases.histories.to_lists()
    ways = {
        "plain": lambda: plain_ranks(*given, cases.targets.tolist()),
        "tta4sr": lambda: engine.ranks(cases.histories, cases.targets, Policy.parse(POLICY)),
    }
    seconds = {name: [] for name in ways}
    for name, work in [*ways.items()] * turns:
        started = perf_counter()
        work()
        seconds[name].append(perf_counter() - started)
        print(f"{name}: {seconds[name][-1]:.1f} s for {len(cases):,} users", flush=True)
    print(f"Speed-up of the medians: {median(seconds['plain']) / median(seconds['tta4sr']):.2f}x")


def evaluate(dataset, model, out):
    given = f"--dataset={dataset}", f"--model={model}", "--tta=none", f"--tta={POLICY}", "--seeds=1"
    peaks = peaks_of(given, out)
    for row in json.loads((out / "metrics.json").read_text())["policies"]:
        ndcg, seconds = row["ndcg_at_10"], row["seconds"]
        print(f"{out.name}, {row['policy']}: N@10 {ndcg:.5f}, {seconds:.1f} core-s")
    print(f"{out.name}: the largest actor had {peaks['actor']:,} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "dataset", "model", "scratch":
        parser.add_argument(name, type=lambda given: Path(given).resolve())
    parser.add_argument("--users", type=int, default=2000)
    parser.add_argument("--turns", type=int, default=3)
    given = parser.parse_args()
    given.scratch.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)

    file, lines = export_sasrec(Model.load(str(given.model)), given.scratch)
    imported = given.scratch / "model"
    tta4sr.import_model(
        file, dataset=given.dataset, item_ids=lines, out=imported, targets_unseen=True
    )
    compare_speed(file, imported, given.dataset, given.users, given.turns)
    evaluate(given.dataset, given.model, given.scratch / "native")
    evaluate(given.dataset, imported, given.scratch / "onnx")


if __name__ == "__main__":
    main()
