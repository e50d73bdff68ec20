"""Writes one of every stored format, with the ranks and lists that they give.

Run it with the release to record on the path, and commit the new folder:

    PYTHONPATH=RELEASE_CHECKOUT python tests/released/make.py tests/released/COMMIT

It uses the public API alone, so that it runs on any release. All its data is made up.
"""

import json
import os
import sys
import tempfile
import threading
from contextlib import chdir, contextmanager
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import torch

import tta4sr

ITEMS, USERS = 48, 240
BACKBONES = ["sasrec", "gru4rec", "narm", "nextitnet", "lightsans", "fmlp"]
MODELS = [*BACKBONES, "imported-gru", "imported-own", "imported-by-path"]
OWN_OPERATOR = "own_code.thin_out:ratio=0.6"
EVIDENCE = ["popularity", "trend", "cooccurrence", "transitions", "spectral"]
EVERY_PART = [
    *["none", "tmask_r", "tmask_b", "tnoise", "mask", "crop", "reorder", "substitute", "insert"],
    *["windows", "cmr", "cmrsi", "singles", "tmask_r:average=probabilities", OWN_OPERATOR],
    *EVIDENCE,
]
BY_KEYS = ["mask:positions=key_first", "tmask_r:positions=fixed,proportion=0.25"]
# Run folder -> the arguments of `evaluate`.
EVALUATIONS = {
    "every-part": {"model": "models/sasrec", "tta": EVERY_PART, "seeds": 2, "similarity": True},
    "by-influence": {"model": "models/sasrec", "tta": BY_KEYS, "keys": "keys/influence"},
    "by-llm": {"model": "models/sasrec", "tta": BY_KEYS, "keys": "keys/llm"},
    "by-policy": {"model": "models/sasrec", "policy": "sweep/policy.json"},
    "by-time": {"model": "models/imported-own", "tta": ["none", "trend"], "dataset": "data/time"},
    **{name: {"model": f"models/{name}", "tta": ["none", "mask:m=2"]} for name in MODELS[1:]},
}
# A name -> the arguments of `Recommender.load`.
RECOMMENDERS = {
    "swept": {"model": "models/sasrec", "policy": "sweep/policy.json"},
    "refreshed": {"model": "models/sasrec", "policy": "refreshed"},
    "other-weights": {"model": "models/imported-own", "policy": "refreshed", "force": True},
    "text": {"model": "models/gru4rec", "policy": OWN_OPERATOR},
}
HISTORIES = [[str(1 + (n * step) % 50) for step in range(1, 2 + n % 7)] for n in range(30)] + [[]]


def write_inputs():
    """Users walk round a ring of items, which evidence learns and a one-epoch model does not."""
    random = np.random.default_rng(0)
    walks = (np.arange(USERS)[:, None] + random.integers(1, 4, (USERS, 8)).cumsum(1)) % ITEMS + 1
    rows = [
        f"user-{user},{item},{1_700_000_000 + 86_400 * (user % 20 + 3 * (step // 2))}"
        for user, walk in enumerate(walks)
        for step, item in enumerate(walk[: 5 + user % 4])
    ]
    Path("log.csv").write_text("\n".join(["user_id,item_id,timestamp", *rows, ""]))
    titles = [f"{item},Thing {item}" for item in range(1, ITEMS + 1)]
    Path("titles.csv").write_text("\n".join(["item_id,title", *titles, ""]))
    Path("deny.txt").write_text("7\n")
    space = {"operators": {"tmask_r": {"sigma": [0.3, 0.6]}}, "blend": ["tmask_r", *EVIDENCE]}
    Path("space.yaml").write_text(json.dumps(space) + "\n")


def import_models(scratch):
    """Random weights, so the check that they fit the dataset has to be overruled."""
    from own_code import MeanOfItems

    def imported(name, checkpoint, ids=None, **options):
        if ids:
            options["item_ids"] = scratch / "ids.txt"
            options["item_ids"].write_text("\n".join(map(str, ids)))
        options["targets_unseen"] = "trained_until" not in options
        tta4sr.import_model(
            checkpoint, dataset="data/last", out=f"models/{name}", force=True, **options
        )

    torch.manual_seed(0)
    shapes = {
        "item_embeddings.weight": (ITEMS + 2, 8),
        "gru_layers.weight_ih_l0": (36, 8),
        "gru_layers.weight_hh_l0": (36, 12),
        "dense.weight": (8, 12),
        "dense.bias": (8,),
    }
    torch.save({name: torch.randn(shape) / 2 for name, shape in shapes.items()}, scratch / "gru.pt")
    imported("imported-gru", scratch / "gru.pt", window=10)

    ids = ["unsold", *range(ITEMS - 3, 0, -1)]  # another order, and another set, than the log's
    torch.save(MeanOfItems(len(ids), 8).state_dict(), scratch / "own.pt")
    own = {"backbone": "own_code:MeanOfItems", "argument": [f"items={len(ids)}", "width=8"]}
    imported("imported-own", scratch / "own.pt", ids, trained_until="2023-11-01", **own)

    config = json.loads(Path("models/sasrec/model.json").read_text())["config"]
    imported(
        "imported-by-path",
        "models/sasrec/weights.safetensors",
        range(1, ITEMS + 1),
        backbone="tta4sr.backbones.sasrec:SASRec",
        argument=[f"{name}={json.dumps(value)}" for name, value in config.items()],
    )


class FirstItem(BaseHTTPRequestHandler):
    """A chat endpoint that always picks the first item."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        body = json.dumps({"choices": [{"message": {"content": "1"}, "finish_reason": "stop"}]})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body.encode())


@contextmanager
def chat_endpoint():
    with HTTPServer(("127.0.0.1", 0), FirstItem) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def label_by_llm(endpoint):
    options = {"llm": "first-item", "endpoint": endpoint, "max_users": 20, "actors": 0}
    return tta4sr.keys(dataset="data/last", out="keys/llm", **options)


def evaluate(name, out):
    return tta4sr.evaluate(**{"dataset": "data/last"} | EVALUATIONS[name], out=out, actors=0)[0]


def recommend(out):
    return tta4sr.recommend(**RECOMMENDERS["refreshed"], input="log.csv", out=out, top=3, actors=0)


def lists(name):
    found = tta4sr.Recommender.load(**RECOMMENDERS[name]).recommend(HISTORIES, top=5)
    return [asdict(recommendation) for recommendation in found]


def write_files(scratch):
    """Into the working folder, by relative paths, so that no file names a machine's folders."""
    write_inputs()
    tta4sr.prepare("log.csv", out="data/last", split="last", titles="titles.csv")
    tta4sr.prepare("log.csv", out="data/time", split="time", ties="file")
    for name in BACKBONES:
        sizes = {"width": 8, "window": 6, "depth": 1, "epochs": 1, "workers": 0}
        tta4sr.train(dataset="data/last", out=f"models/{name}", backbone=name, **sizes)
    import_models(scratch)
    given = {"dataset": "data/last", "model": "models/sasrec", "actors": 0}
    tta4sr.keys(**given, out="keys/influence")
    with chat_endpoint() as endpoint:
        label_by_llm(endpoint)
    tta4sr.sweep(**given, out="sweep", space="space.yaml", seeds=1, deny="deny.txt")

    # Tuning drops some kinds of evidence, and every kind's stored form has to be covered.
    policy = json.loads(Path("sweep/policy.json").read_text())
    policy["policy"] = "+".join([OWN_OPERATOR, *(f"{kind}:weight=0.5" for kind in EVIDENCE)])
    (scratch / "policy.json").write_text(json.dumps(policy))
    tta4sr.refresh(model=given["model"], policy=scratch, input="log.csv", out="refreshed")
    for name in EVALUATIONS:
        evaluate(name, f"runs/{name}")
    recommend("top.parquet")
    return endpoint


def tracked_names():
    """The names of MLflow's params, metrics, tags and artifacts, and a logged model's layout."""
    import mlflow

    from tta4sr.cli import main

    try:
        main(["log", "sweep", "--with-users"])
    except SystemExit as stop:
        assert not stop.code
    uri = tta4sr.log_model(model="models/sasrec", policy="refreshed")
    logged = Path(mlflow.artifacts.download_artifacts(uri))
    client = mlflow.MlflowClient()
    experiment = client.get_experiment_by_name(os.environ["MLFLOW_EXPERIMENT_NAME"])
    runs = client.search_runs([experiment.experiment_id])
    names = {
        field: sorted({name for run in runs for name in getattr(run.data, field)})
        for field in ("params", "metrics", "tags")
    }
    names["params"] = [name for name in names["params"] if "." not in name]  # not a blend's parts
    names["tags"] = [name for name in names["tags"] if name.startswith("tta4sr.")]
    names["artifacts"] = sorted(
        {file.path for run in runs for file in client.list_artifacts(run.info.run_id)}
    )
    names["bundle"] = sorted(
        str(file.relative_to(logged / "data/bundle")) for file in logged.glob("data/**/*.*")
    )
    flavor = mlflow.models.Model.load(logged).flavors["python_function"]
    return {field: dict.fromkeys(found) for field, found in names.items()} | {
        "loader_module": flavor["loader_module"]
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    (folder / "files").mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, chdir(folder / "files"):
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{scratch}/mlflow.db"
        os.environ["MLFLOW_EXPERIMENT_NAME"] = "release"
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        import mlflow

        mlflow.create_experiment("release", f"{scratch}/artifacts")
        record = {"endpoint": write_files(Path(scratch)), "mlflow": tracked_names()}
        record["lists"] = {name: lists(name) for name in RECOMMENDERS}
    (folder / "results.json").write_text(json.dumps(record) + "\n")
