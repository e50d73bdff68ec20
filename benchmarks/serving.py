"""`tta4sr serve` and `mlflow models serve` on loopback, one after the other, under the same load.

    python -m benchmarks.serving DATASET MODEL POLICY [--clients 16] [--seconds 30] [--workers 2]

Each client sends one real history at a time, and the next as soon as it has the answer. Every
answer is compared with that of a `Recommender` in this process. The clients share the machine with
the server, so they write prepared bytes to a socket, and check the answers only at the end.
"""

import argparse
import asyncio
import json
import os
import re
import sys
from collections import Counter
from contextlib import chdir
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import numpy as np
import psutil
import uvloop

import tta4sr
from tests.conftest import free_port, serving
from tta4sr.data.dataset import Dataset

HISTORIES = 2000
WARM_UP = 3  # seconds


def as_request(path, content):
    body = json.dumps(content)
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()


async def client(port, requests, case, end):
    """Each request's case, answer and milliseconds. It takes the cases in turn, from `case`."""
    found, (reader, writer) = [], await asyncio.open_connection("127.0.0.1", port)
    while (started := perf_counter()) < end:
        case = (case + 1) % len(requests)
        writer.write(requests[case])
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        found.append((case, body, 1000 * (perf_counter() - started)))
    writer.close()
    return found


async def all_clients(port, requests, clients, seconds):
    firsts, end = np.linspace(0, len(requests), clients, dtype=int), perf_counter() + seconds
    turns = await asyncio.gather(*(client(port, requests, int(first), end) for first in firsts))
    return [one for turn in turns for one in turn]


def servers_cpu_seconds():
    return sum(sum(one.cpu_times()[:2]) for one in psutil.Process().children(recursive=True))


def measure(name, port, requests, expected, clients, seconds):
    """Requests a second, and the p99."""
    before, servers_before = process_time(), servers_cpu_seconds()
    found = uvloop.run(all_clients(port, requests, clients, seconds))
    share = (process_time() - before) / seconds / os.cpu_count()
    cost = 1000 * (servers_cpu_seconds() - servers_before) / len(found)
    outcomes = Counter(json.loads(body) == expected[case] for case, body, _ in found)
    p50, p90, p99 = np.percentile([milliseconds for *_, milliseconds in found], [50, 90, 99])
    print(
        f"{name}, {clients} client(s): {len(found):,} requests, {len(found) / seconds:,.0f} a "
        f"second, p50 {p50:.1f} ms, p90 {p90:.1f} ms, p99 {p99:.1f} ms, {cost:.2f} ms of CPU each; "
        f"the clients took {share:.0%} of {os.cpu_count()} cores",
        flush=True,
    )
    if outcomes[False]:
        sys.exit(f"{outcomes[False]:,} answers were wrong")
    return len(found) / seconds, p99


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "dataset", "model", "policy":
        parser.add_argument(name, type=os.path.abspath)
    for name, default in {"--clients": 16, "--seconds": 30, "--workers": 2}.items():
        parser.add_argument(name, type=int, default=default)
    given = parser.parse_args()

    dataset = Dataset.open(given.dataset)
    recommender = tta4sr.Recommender.load(given.model, given.policy)
    some = dataset.requests("test", 0, HISTORIES).histories.to_lists()
    histories = [[dataset.item_ids[item] for item in history] for history in some]
    answers = [asdict(recommender.recommend([history])[0]) for history in histories]

    def run(name, flags, probe, requests, expected):
        port = free_port()
        command = [*name.split(), *flags, f"--port={port}", f"--workers={given.workers}"]
        with serving(command, f"http://127.0.0.1:{port}{probe}"):
            uvloop.run(all_clients(port, requests, given.clients, WARM_UP))
            measure(name, port, requests, expected, 1, given.seconds / 6)
            return measure(name, port, requests, expected, given.clients, given.seconds)

    with TemporaryDirectory() as folder, chdir(folder):
        os.environ["MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"] = "false"
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{folder}/mlflow.db"
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        ours = run(
            "tta4sr serve",
            [f"--model={given.model}", f"--policy={given.policy}"],
            "/health",
            [as_request("/recommend", {"history": one}) for one in histories],
            answers,
        )
        uri = tta4sr.log_model(model=given.model, policy=given.policy)
        theirs = run(
            "mlflow models serve",
            [f"--model-uri={uri}", "--env-manager=local", "--host=127.0.0.1"],
            "/ping",
            [
                as_request("/invocations", {"dataframe_records": [{"history": x}]})
                for x in histories
            ],
            [{"predictions": [answer]} for answer in answers],
        )
    print(f"{ours[0] / theirs[0]:.1f} times the requests, and 1/{theirs[1] / ours[1]:.1f} the p99")


if __name__ == "__main__":
    main()
