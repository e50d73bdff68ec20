import json
import re
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

from tests import toy
from tta4sr import prepare, storage
from tta4sr.data.dataset import Dataset


def read_labels(folder):
    files = storage.list_files(f"{folder}/labels", ".parquet")
    rows = [row for file in files for row in storage.read_table(file).to_pylist()]
    return {row["user_id"]: row["positions"] for row in rows}


def completion(text, finish_reason="stop"):
    message = {"role": "assistant", "content": text}
    return 200, {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}


def lowest_item(titles):
    return completion(str(titles.index(min(titles)) + 1))


def titled_dataset(folder, rows, titles=None):
    """Each row is a user's items, below 70. Its last item is the test target."""
    log = [f"u{user},i{item},{t}" for user, row in enumerate(rows) for t, item in enumerate(row)]
    (folder / "log.csv").write_text("\n".join(["user_id,item_id,timestamp", *log]))
    titles = titles or [f"Thing {item:02d}" for item in range(70)]
    lines = [f"i{item},{title}" for item, title in enumerate(titles)]
    (folder / "titles.csv").write_text("\n".join(["item_id,title", *lines]))
    dataset = str(folder / "dataset")
    prepare(
        folder / "log.csv", out=dataset, titles=folder / "titles.csv", min_count=1, split="last"
    )
    return dataset


def random_histories(folder, users):
    random = np.random.default_rng(0)
    rows = [random.permutation(70)[:n] for n in random.integers(6, 11, users)]
    return titled_dataset(folder, rows)


@pytest.fixture(scope="session")
def titled(tmp_path_factory):
    """40 users with distinct histories. The model does not know the last 10 of the 70 items."""
    folder = tmp_path_factory.mktemp("titled")
    random = np.random.default_rng(0)
    rows = [random.permutation(70)[:n] for n in [60, *random.integers(6, 12, 39)]]
    dataset, model = titled_dataset(folder, rows), str(folder / "model")
    toy.model(items=60).save(model, {})
    histories = {f"u{user}": row[:-1].tolist() for user, row in enumerate(rows)}
    assert Dataset.open(dataset).users == len(histories)
    return SimpleNamespace(dataset=dataset, model=model, histories=histories)


@pytest.fixture
def server():
    with chat_server() as state:
        yield state


@contextmanager
def chat_server():
    """A chat endpoint on loopback. `reply(titles)` gives (status, body), or None to hang up."""
    state = SimpleNamespace(reply=lowest_item, asked=Counter(), requests=[])
    state.ending = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            titles = tuple(re.findall(r'"(.*)"', request["messages"][-1]["content"]))
            state.asked.update([titles])
            state.requests.append((self.path, self.headers["Authorization"], request))
            if reply := state.reply(titles):
                with suppress(OSError):  # the client may have given up
                    self.send(*reply)

        def send(self, status, body):
            content = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Retry-After-Ms", "1")
            self.send_header("Location", f"{state.url}/elsewhere")
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        state.url = f"http://127.0.0.1:{listening.server_port}/v1"
        threading.Thread(target=listening.serve_forever, args=[0.01]).start()
        yield state
        state.ending.set()
        listening.shutdown()
