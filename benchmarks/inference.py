"""TMask-R from histories to ranks: the engine against the plain way, in one run on the same cores.

    python -m benchmarks.inference DATASET MODEL [--policy RUN] [--commands]
    python -m benchmarks.inference DATASET MODEL --sweep FOLDER [--before CHECKOUT]
    python -m benchmarks.inference DATASET MODEL --device cuda [--bf16]

Both sides run as `eval` does: one single-threaded process per core, each with its share of the
users, or one process on the GPU. Without --commands and --sweep this needs only torch, NumPy,
PyArrow and safetensors.
"""

import argparse
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import torch

from tests import plain
from tta4sr.evaluation.evaluation import Inputs
from tta4sr.evaluation.ranker import Ranker
from tta4sr.policy.rules import CandidateRules
from tta4sr.policy.stored import StoredPolicy
from tta4sr.policy.text import Policy

TMASK = "tmask_r:sigma=0.5,m=10"


def measure(arguments, core, barrier, results):
    """One core's share. Every timed step starts on all cores at once."""
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[core]])
    torch.set_num_threads(1)
    stored = StoredPolicy.read(arguments.policy) if arguments.policy else None
    inputs = Inputs(
        arguments.dataset, arguments.model, CandidateRules(), stored and stored.index_file
    )
    inputs = replace(inputs, answers_file=stored and stored.answers_file)
    device = torch.device(arguments.device)
    bench = Ranker(inputs, device)
    cases = bench.translate(bench.dataset.requests("test"))
    cases = cases.take(np.arange(core, len(cases), barrier.parties))
    found = {}

    def timed(name, repeats, function):
        seconds = []
        for _ in range(repeats):
            barrier.wait()
            started = perf_counter()
            value = function()
            if device.type == "cuda":
                torch.cuda.synchronize()
            barrier.wait()
            seconds.append(perf_counter() - started)
        found[name] = float(np.median(seconds))
        return value

    def fast(policy, engine=bench.engine):
        return engine.ranks(cases.histories, cases.targets, policy)

    timed("fast", 1, lambda: fast(Policy.parse(TMASK)))  # warms up
    for policy in [*map(Policy.parse, arguments.tta), *([stored.policy] if stored else [])]:
        timed(f"policy {policy}", 3, lambda policy=policy: fast(policy))
    if arguments.bf16:
        rounded = partial(fast, Policy.parse(TMASK), bench.engine.in_bfloat16())
        in_bf16 = timed("bf16", 3, rounded)
    found["megabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    lists, targets = cases.histories.to_lists(), cases.targets.tolist()
    backbone = bench.engine.model.backbone
    # The two sides take turns, so that a machine whose speed drifts slows both alike.
    ranks, turns = {"plain": []} | ({"bf16": in_bf16} if arguments.bf16 else {}), []
    for rows in np.array_split(np.arange(len(lists)), 5):
        ranks["fast"] = timed("fast", 1, lambda: fast(Policy.parse(TMASK)))
        share = lists[rows[0] : rows[-1] + 1], targets[rows[0] : rows[-1] + 1]
        ranks["plain"] += timed("plain", 1, partial(plain.tmask_r_ranks, backbone, *share, 0.5, 10))
        turns.append((found["fast"], found["plain"]))
    found["fast"], found["plain"] = np.mean(turns, 0) * [1, len(turns)]
    results.put((found, ranks))


def eval_seconds(arguments, *flags):
    with tempfile.TemporaryDirectory() as folder:
        given = ["--dataset", arguments.dataset, "--model", arguments.model, "--out", "run", *flags]
        started = perf_counter()
        subprocess.run([sys.executable, "-m", "tta4sr", "eval", *given], cwd=folder, check=True)
        return perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "dataset", "model", "--policy":
        parser.add_argument(name, type=os.path.abspath)
    parser.add_argument("--tta", action="append", default=[], help="another policy to time")
    parser.add_argument("--commands", action="store_true", help="time `eval` as a whole too")
    parser.add_argument("--sweep", type=os.path.abspath, help="time a sweep into this new folder")
    parser.add_argument("--before", help="with --sweep, another checkout whose sweep is timed too")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--bf16", action="store_true", help="time it, and compare its ranks")
    arguments = parser.parse_args()
    cores = len(os.sched_getaffinity(0)) if arguments.device == "cpu" else 1

    sweeps = {}
    if arguments.sweep:
        from benchmarks.sweep import timed_sweep

        given, folder = (arguments.dataset, arguments.model), Path(arguments.sweep)
        if arguments.before:
            sweeps["before"] = timed_sweep("before", *given, folder / "before", arguments.before)
        sweeps["sweep"] = timed_sweep("sweep", *given, folder / "ours")
        arguments.policy = str(folder / "ours/run")
    context = multiprocessing.get_context("spawn")
    barrier, results = context.Barrier(cores), context.Queue()
    for core in range(cores):
        context.Process(
            target=measure, args=(arguments, core, barrier, results), daemon=True
        ).start()
    shares, ranks = zip(*(results.get(timeout=900) for _ in range(cores)), strict=True)
    found = shares[0]
    fast, slow = found["fast"], found["plain"]
    lines = []
    joined = {name: np.concatenate([share[name] for share in ranks]) for name in ranks[0]}
    for name, every in joined.items():
        ndcg = np.mean((every <= 10) / np.log2(every + 1))
        lines.append(f"{name}: {found[name]:.2f} s, {slow / found[name]:.1f}x, N@10 {ndcg:.4f}")
    if arguments.bf16:
        lines.append(f"bf16 moves {np.mean(joined['bf16'] != joined['fast']):.1%} of the ranks")
    lines.append(f"fast: peak {found['megabytes']:.0f} MB")
    for name in (name for name in found if name.startswith("policy")):
        lines.append(f"{name}: {found[name]:.2f} s, {found[name] / fast:.2f}x TMask-R")
    if arguments.commands:
        further = [f"--tta={TMASK},weight={weight}" for weight in range(1, 10)]  # the same work
        commands = ["--tta", TMASK], ["--tta", TMASK, "--actors", "0"], further
        turns = [[eval_seconds(arguments, *flags) for flags in commands] for _ in range(3)]
        one, in_process, many = np.median(turns, 0)
        each = (many - one) / (len(further) - 1)
        lines.append(f"eval, one policy: {one:.1f} s, {slow / one:.1f}x")
        lines.append(f"eval --actors 0: {in_process:.1f} s, {slow / in_process:.1f}x")
        lines.append(
            f"eval, each further policy: {each:.2f} s, {each / fast - 1:+.0%} on the engine"
        )
    lines += [f"{name}: {seconds / slow:.2f} plain passes" for name, seconds in sweeps.items()]
    print("\n".join(lines))


if __name__ == "__main__":
    main()
