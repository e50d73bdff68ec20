"""Runs `tta4sr serve` on a free port of loopback."""

import json
import os
import re
import sys
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from http.client import HTTPConnection
from pathlib import Path

import psutil

from tests.conftest import wait_until
from tests.released.test_promises import HERE
from tta4sr import Recommender

FILES = HERE / "c7b5daf/replay"
MODEL = FILES / "model"
EVIDENCE, BLEND = FILES / "refreshed", FILES / "sweep/finalists/blend-without-views"


def in_process(policy, queries):
    """Each as a call of its own, and as JSON would carry the result."""
    recommender, answers = Recommender.load(MODEL, policy), []
    for query in queries:
        own = {k: v if k in ("top", "explain") else [v] for k, v in query.items()}
        (result,) = recommender.recommend(own.pop("history"), **own)
        answers.append(asdict(result))
    return answers


@dataclass
class Server:
    process: psutil.Popen
    port: int
    log: Path

    def connect(self):
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=60))

    def call(self, path, body=None, headers=None):
        """The status and the content. A dict is sent as JSON."""
        with self.connect() as connection:
            return call(connection, path, body, headers)[:2]

    def health(self):
        return self.call("/health")[1]

    def metric(self, name):
        return float(re.search(rf"^{re.escape(name)} (.*)", self.call("/metrics")[1], re.M)[1])


def call(connection, path, body=None, headers=None):
    body = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, body, headers or {})
    answer = connection.getresponse()
    content = answer.read().decode()
    is_json = answer.headers["Content-Type"] == "application/json"
    return answer.status, json.loads(content) if is_json else content, answer.headers


@contextmanager
def running(folder, *flags, **variables):
    log = folder / "server.log"
    command = [sys.executable, "-m", "tta4sr", "serve", "--port=0", "--check-every=0.05", *flags]
    with log.open("w") as output:
        process = psutil.Popen(command, stdout=output, stderr=output, env=os.environ | variables)

    def port():
        assert process.poll() is None, log.read_text()
        return re.search(r"Serving at http://127.0.0.1:(\d+)", log.read_text())

    try:
        yield Server(process, int(wait_until(port)[1]), log)
    finally:
        with suppress(psutil.NoSuchProcess):
            for one in [*process.children(), process]:
                one.kill()
        process.wait()
