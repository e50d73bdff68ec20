"""What a user's list costs `recommend` on large catalogues, here and in an earlier checkout.

    python -m benchmarks.catalogue FOLDER [--before CHECKOUT] [--items 50000 500000]

A worker turns a shard of histories into its file of top-10 lists, on one thread and in a process of
its own. The weights are those that a sweep chose on Amazon Beauty. Files in the folder are reused.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from time import process_time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from tta4sr.backbones.card import ModelCard
from tta4sr.backbones.catalogue import Catalogue
from tta4sr.backbones.model import Model, build
from tta4sr.core.durations import DAY
from tta4sr.core.sequences import Sequences
from tta4sr.evaluation.recommendation import RecommendationJob, ShardRecommender
from tta4sr.evaluation.shards import Shard
from tta4sr.parts.evidence.events import Events
from tta4sr.parts.evidence.index import Index
from tta4sr.policy.rules import CandidateRules, HistoryOptions
from tta4sr.policy.schema import ReplayTerms
from tta4sr.policy.stored import INDEX_FILE, StoredPolicy
from tta4sr.policy.text import Policy

EVIDENCE = (
    "recent:half_life=2d,weight=0.11+recent:half_life=7d,weight=0.471"
    "+recent:half_life=60d,weight=0.0922"
    "+novelty:half_life=3d,weight=1.59+novelty:half_life=30d,weight=1.3"
    "+recent_cooccurrence:half_life=2d,decay=0.5,weight=8.35"
    "+recent_cooccurrence:half_life=2d,decay=2,weight=-1.89"
    "+recent_cooccurrence:half_life=1072d,decay=0.5,weight=1.12"
    "+recent_transitions:half_life=67d,decay=2,weight=1.62"
    "+spectral:decay=0.5,weight=1.47+spectral:decay=2,weight=3.17"
    "+text:decay=0.5,weight=4.73+retire:after=60d"
)
POLICIES = {"evidence": EVIDENCE, "with the model": f"tmask_r:weight=0.185+{EVIDENCE}"}
EVENTS_PER_ITEM, EVENTS_PER_USER = 16, 9  # as on Beauty
ITEMS_PER_TOPIC, ON_TOPIC = 500, 0.6
# An untrained SASRec's small vectors would flatter the bounds. With these, its rows and its views'
# mean state are as long as those of one trained on Beauty.
ROW_NORM, ROW_SPREAD, STATE_NORM = 0.9, 0.15, 18
USERS, TOP, YEAR = 960, 10, 365 * DAY


def generate_events(items):
    """Popularity has a long tail. Each user has a topic, and a third of the items are released
    during the year."""
    random, users = np.random.default_rng(0), items * EVENTS_PER_ITEM // EVENTS_PER_USER
    activity = random.lognormal(0, 1.2, users)
    further = random.multinomial((EVENTS_PER_USER - 5) * users, activity / activity.sum())
    owners = np.arange(users).repeat(5 + further)
    edges = np.append(0, random.permutation(1 / (np.arange(items) + 300)).cumsum())

    def drawn(first, stop):
        return edges.searchsorted(random.uniform(edges[first], edges[stop], len(owners))) - 1

    topics = drawn(0, items)[owners] // ITEMS_PER_TOPIC * ITEMS_PER_TOPIC
    on_topic = drawn(topics, np.minimum(topics + ITEMS_PER_TOPIC, items))
    chosen = np.where(random.random(len(owners)) < ON_TOPIC, on_topic, drawn(0, items))
    releases = random.integers(-2 * YEAR, YEAR, items).clip(min=0)
    times = random.integers(releases[chosen], YEAR)
    order, ids = np.lexsort((times, owners)), [f"sku-{item}" for item in range(items)]
    return Events(owners, chosen[order], times[order], ids, YEAR, items)


def text_tables(items):
    """Comparing all titles would take hours, so these are random items of the same topic."""
    random, shape = np.random.default_rng(1), (items, 200)
    own = np.arange(items, dtype=np.int32)[:, None]
    near = (own + random.integers(1, ITEMS_PER_TOPIC, (1, 200), np.int32)) % ITEMS_PER_TOPIC
    neighbours = np.minimum(own // ITEMS_PER_TOPIC * ITEMS_PER_TOPIC + near, items - 1)
    strengths = random.random(shape, np.float32) * 0.4 / np.arange(1, 201, dtype=np.float32) ** 0.7
    return {"neighbours": neighbours, "strengths": strengths}


def write_model(folder, ids):
    torch.manual_seed(0)
    backbone = build("sasrec", {"items": len(ids)}).requires_grad_(False)
    norms = (ROW_NORM + ROW_SPREAD * torch.randn(len(ids), 1)).abs()
    backbone.table.mul_(norms / backbone.table.norm(dim=1, keepdim=True))
    last = [one for one in backbone.modules() if isinstance(one, torch.nn.LayerNorm)][-1]
    last.weight.fill_(STATE_NORM / len(last.weight) ** 0.5)
    catalogue = Catalogue(ids, np.ones(len(ids), np.int64))
    Model("sasrec", backbone.config, backbone, catalogue).save(str(folder), {})


def write_inputs(folder, items):
    events, policy = generate_events(items), Policy.parse(EVIDENCE)
    index = Index.build(events, [one for one in policy.sources if one.name != "text"])
    (folder / "policy").mkdir(parents=True, exist_ok=True)
    index_file = str(folder / "policy" / INDEX_FILE)
    replace(index, tables=index.tables | {"text": text_tables(items)}).write(index_file)
    write_model(folder / "model", index.item_ids)
    fingerprint, terms = (
        ModelCard.open(str(folder / "model")).fingerprint,
        ReplayTerms("1d", "1d", {}),
    )
    stored = StoredPolicy(policy, 0, CandidateRules(), HistoryOptions(), fingerprint, replay=terms)
    replace(stored, index_file=index_file).write(str(folder / "policy"))
    some = Sequences.from_lengths(events.items, np.bincount(events.users)).take(np.arange(USERS))
    histories = pa.ListArray.from_arrays(some.offsets, index.item_ids.take(some.values))
    table = pa.table({"user_id": [f"customer-{user}" for user in range(USERS)], "items": histories})
    pq.write_table(table, Shard(0, 0, USERS).file(str(folder), ".parquet"))


def measure(folder, name):
    """Print the figures. The best of two passes counts, since the first may compile kernels."""
    torch.set_num_threads(1)
    stored = replace(StoredPolicy.read(str(folder / "policy")), policy=Policy.parse(POLICIES[name]))
    (parts := folder / "lists").mkdir(exist_ok=True)
    job = RecommendationJob(str(folder / "model"), stored, TOP, None, None, str(folder), str(parts))
    marks, shard = [process_time()], Shard(0, 0, USERS)
    worker = ShardRecommender(job, torch.device("cpu"))
    for _ in range(2):
        marks.append(process_time())
        worker(shard)
    loading, *passes = np.diff([*marks, process_time()])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    listed = pq.read_table(shard.file(str(parts), ".parquet"))["item_id"].to_pylist()
    print(json.dumps([min(passes) / USERS * 1e3, loading, peak / 1e9, listed]))


def in_process(checkout, folder, *flags):
    command = [sys.executable, __file__, str(folder), *flags]
    environment = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout


def compare(folder, items, earlier):
    here = Path(__file__).parents[1]
    if not Path(Shard(0, 0, USERS).file(str(folder), ".parquet")).exists():
        # By the earlier checkout, whose files both can read.
        in_process(earlier or here, folder, "--step=write", f"--items={items}")
    for name in POLICIES:
        found = []
        for when, checkout in ({"now": here} | ({"before": earlier} if earlier else {})).items():
            each, loading, peak, listed = json.loads(in_process(checkout, folder, f"--step={name}"))
            figures = f"{each:.3f} core-ms a user, {loading:.1f} s to load, {peak:.2f} GB"
            print(f"{items:,} items, {name}, {when}: {figures}", flush=True)
            found.append((each, np.array(listed)))
        if earlier:
            (fast, ours), (slow, theirs) = found
            print(
                f"  {slow / fast:.1f}x; {np.mean(ours == theirs):.2%} of listed items are the same"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda given: Path(given).resolve())
    parser.add_argument("--before", type=lambda given: Path(given).resolve(), metavar="CHECKOUT")
    parser.add_argument("--items", type=int, nargs="+", default=[50_000, 500_000])
    parser.add_argument("--step", choices=["write", *POLICIES], help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.step == "write":
        write_inputs(given.folder, *given.items)
    elif given.step:
        measure(given.folder, given.step)
    else:
        for items in given.items:
            compare(given.folder / str(items), items, given.before)


if __name__ == "__main__":
    main()
