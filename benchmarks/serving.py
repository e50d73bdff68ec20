"""A logged model behind `mlflow models serve` on loopback, under concurrent clients.

    python -m benchmarks.serving DATASET MODEL POLICY [--clients 16] [--seconds 60] [--workers 1]

Each client sends one real history at a time, and the next as soon as it has the answer. Every
answer is compared with that of a `Recommender` in this process.
"""

import argparse
import json
import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

import tta4sr
from tests.conftest import free_port, serving
from tta4sr.data.dataset import Dataset

HISTORIES = 2000


def client(port, cases, seconds, seed):
    """Each request's outcome, and its milliseconds."""
    random, found, end = np.random.default_rng(seed), [], perf_counter() + seconds
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        while (started := perf_counter()) < end:
            history, expected = cases[random.integers(len(cases))]
            body = json.dumps({"dataframe_records": [{"history": history}]}).encode()
            connection.request("POST", "/invocations", body, {"Content-Type": "application/json"})
            answer = connection.getresponse()
            content, milliseconds = answer.read(), 1000 * (perf_counter() - started)
            if answer.status != 200:
                found.append(("errors", milliseconds))
            else:
                is_same = json.loads(content)["predictions"][0]["items"] == expected
                found.append(("same lists" if is_same else "other lists", milliseconds))
    return found


def load(port, cases, clients, seconds):
    with ThreadPoolExecutor(clients) as pool:
        turns = pool.map(lambda seed: client(port, cases, seconds, seed), range(clients))
        outcomes, milliseconds = zip(*(one for turn in turns for one in turn), strict=True)
    p50, p99 = np.percentile(milliseconds, [50, 99])
    speed = f"{len(outcomes) / seconds:.0f} a second, p50 {p50:.1f} ms, p99 {p99:.1f} ms"
    print(f"{clients} client(s): {dict(Counter(outcomes))}, {speed}")
    return set(outcomes) == {"same lists"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "dataset", "model", "policy":
        parser.add_argument(name)
    for name, default in {"--clients": 16, "--seconds": 60, "--workers": 1}.items():
        parser.add_argument(name, type=int, default=default)
    arguments = parser.parse_args()

    dataset = Dataset.open(arguments.dataset)
    recommender = tta4sr.Recommender.load(arguments.model, arguments.policy)
    some = dataset.requests("test", 0, HISTORIES).histories.to_lists()
    histories = [[dataset.item_ids[item] for item in history] for history in some]
    cases = [(history, recommender.recommend([history])[0].items) for history in histories]
    with TemporaryDirectory() as folder:
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{folder}/mlflow.db"
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        uri, port = tta4sr.log_model(model=arguments.model, policy=arguments.policy), free_port()
        flags = f"-m {uri} --env-manager local -h 127.0.0.1 -p {port} -w {arguments.workers}"
        command = ["mlflow", "models", "serve", *flags.split()]
        with serving(command, f"http://127.0.0.1:{port}/ping", cwd=folder):  # on one thread
            is_right = load(port, cases, 1, arguments.seconds / 6)
            is_right &= load(port, cases, arguments.clients, arguments.seconds)
    sys.exit(0 if is_right else "some answers were wrong")


if __name__ == "__main__":
    main()
