"""One in-process request, against one plain forward pass with scoring, on one thread.

    python -m benchmarks.latency DATASET MODEL [POLICY ...]

Every contender serves the same 2,000 real histories, from item ids to top-10 ids, in turns of 50.
"""

import argparse
from time import perf_counter

import numpy as np
import torch

from tests import plain
from tta4sr import Recommender
from tta4sr.backbones.model import Model
from tta4sr.data.dataset import Dataset

REQUESTS, TURN = 2000, 50


def plain_recommender(location):
    model = Model.load(location)
    ids = model.catalogue.ids.to_pylist()
    numbers = {item: number for number, item in enumerate(ids)}

    @torch.inference_mode()
    def recommend(histories):
        history = [numbers[item] for item in histories[0]]
        scores = (plain.hidden(model.backbone, [history]) @ model.backbone.table.T)[0]
        scores[history] = -torch.inf
        return [ids[item] for item in scores.topk(10).indices.tolist()]

    return recommend


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("model")
    parser.add_argument("policies", nargs="*", default=["none", "tmask_r:sigma=0.5,m=10"])
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    dataset = Dataset.open(arguments.dataset)
    histories = dataset.requests("test").histories
    sample = histories.take(np.random.default_rng(0).integers(len(histories), size=REQUESTS))
    requests = [[[dataset.item_ids[item] for item in history]] for history in sample.to_lists()]
    contenders = {"plain": plain_recommender(arguments.model)}
    for policy in arguments.policies:
        contenders[policy] = Recommender.load(arguments.model, policy).recommend

    times = {name: [] for name in contenders}
    for start in range(0, REQUESTS, TURN):
        for name, recommend in contenders.items():
            for request in requests[start : start + TURN]:
                started = perf_counter()
                recommend(request)
                times[name].append(1000 * (perf_counter() - started))
    base = np.percentile(times["plain"], [50, 99])
    for name, milliseconds in times.items():
        p50, p99 = np.percentile(milliseconds, [50, 99])
        median, tail = p50 / base[0], p99 / base[1]
        print(f"{name}: p50 {p50:.2f} ms ({median:.2f}x), p99 {p99:.2f} ms ({tail:.2f}x)")


if __name__ == "__main__":
    main()
