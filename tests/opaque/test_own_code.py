"""A user's own code counts in the fingerprints, and goes with a logged model."""

import os
import shutil
import sys
from pathlib import Path

import pytest
import requests
import torch

from tests.backbones.conftest import ITEMS, dataset_of, learn, walks
from tests.conftest import free_port, serving
from tests.opaque import graphs
from tta4sr import InputError, Recommender, import_model, log_model, sweep
from tta4sr.core.plugins import files_to_ship, source_files

FILES = {
    "acme/__init__.py": "",
    "acme/sizes.py": "WIDTH = 16\n",
    "acme/unused.py": "",
    "acme/model.py": """from torch import nn
from tta4sr import ScoresOnly
from .sizes import WIDTH

class Last(nn.Module, ScoresOnly):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(41, WIDTH), nn.Linear(WIDTH, 41)

    def forward(self, history):
        return self.head(self.embed(history[:, -1]))
""",
    "acme_limits.py": "KEPT = 2\nif __name__ == '__main__':\n    import acme\n",
    "acme_views.py": """from tta4sr import Views, operator

@operator
def latest(batch):
    import acme_limits
    return Views(batch.items[..., -acme_limits.KEPT :])
""",
}
IDS = [f"sku-{item}" for item in range(ITEMS)]
POLICY = "run/finalists/operator"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With the code, a model of its backbone, and a sweep of its operator."""
    folder = tmp_path_factory.mktemp("own")
    for name, text in FILES.items():
        (folder / "code" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "code" / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder / "code")
        patch.chdir(folder)
        from acme.model import Last

        torch.save(learn(Last()).state_dict(), "last.pt")
        data = dataset_of([[IDS[item] for item in row] for row in walks(120, 8)], folder / "data")
        own = {"backbone": "acme.model:Last", "item_ids": ["[PAD]", *IDS]}
        import_model("last.pt", dataset=data, out="model", **own)
        Path("space.yaml").write_text("operators: {acme_views.latest: }")
        sweep(dataset=data, model="model", space="space.yaml", seeds=1, actors=0, out="run")
        yield folder
    for name in [name for name in sys.modules if name.startswith("acme")]:
        del sys.modules[name]


def test_the_code_is_what_a_module_imports_from_its_own_folder(folder):
    assert [*source_files("acme.model:Last")] == [
        "acme/__init__.py",
        "acme/model.py",
        "acme/sizes.py",
    ]
    assert [*source_files("acme_views.latest")] == ["acme_limits.py", "acme_views.py"]


def test_an_installed_package_is_shipped_whole_and_alone(folder):
    (mark := folder / "code/acme-1.dist-info").mkdir()
    assert files_to_ship("acme.model:Last").keys() == {name for name in FILES if "/" in name}
    mark.rmdir()


@pytest.mark.parametrize(
    ("file", "name"),
    [("acme/sizes.py", "acme.model:Last"), ("acme_limits.py", "acme_views.latest")],
)
def test_a_policy_notices_an_edit(folder, file, name):
    (edited := folder / "code" / file).write_text(FILES[file] + "MORE = 1\n")
    with pytest.raises(InputError, match=f"the code of {name} changed since the policy was tuned"):
        Recommender.load("model", POLICY)
    assert Recommender.load("model", POLICY, force=True) and Recommender.load("model")
    edited.write_bytes(FILES[file].replace("\n", "\r\n").encode())
    assert Recommender.load("model", POLICY)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["own code", "onnx"])
def test_a_logged_model_is_served_where_the_code_is_not(folder, tmp_path, monkeypatch, kind):
    model, port = Path(shutil.copytree("model", tmp_path / "model")), free_port()
    if kind == "onnx":
        example = {"x": torch.ones(2, 8, dtype=torch.long)}
        file = graphs.export(learn(graphs.Shop(ITEMS)), tmp_path / "m.onnx", example, (0, 1))
        import_model(file, dataset="data", item_ids=["[PAD]", *IDS], padding="none", out=model)
    policy = POLICY if kind == "own code" else "acme_views.latest"
    uri = log_model(model=model, policy=policy)
    (expected,) = Recommender.load(model, policy).recommend([IDS[:3]])
    shutil.rmtree(model)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    serve = ["mlflow", "models", "serve", "-m", uri, "--env-manager=local", f"--port={port}"]
    with serving([*serve, "--host=127.0.0.1"], f"http://127.0.0.1:{port}/ping", cwd=tmp_path):
        request = {"dataframe_records": [{"history": IDS[:3]}]}
        answer = requests.post(f"http://127.0.0.1:{port}/invocations", json=request).json()
    assert answer["predictions"][0]["items"] == expected.items
