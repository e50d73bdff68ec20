import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tests.backbones.conftest import dataset_of
from tta4sr import InputError, import_model
from tta4sr.backbones.model import Model
from tta4sr.core.sequences import Sequences
from tta4sr.importing.known_projects import RECBOLE_MODELS
from tta4sr.inference.engine import Engine
from tta4sr.policy.rules import CandidateMask


@pytest.fixture(scope="module")
def dataset(mirror, tmp_path_factory):
    cases = json.loads((mirror / "recbole/SASRec.json").read_text())["cases"]
    histories = [case["history"] for case in cases[:12]] + [["new-1", "new-2", "new-3"]]
    return dataset_of(histories, tmp_path_factory.mktemp("recbole") / "data")


@pytest.mark.parametrize("name", RECBOLE_MODELS)
def test_scores_are_recboles_own(name, mirror, dataset, tmp_path):
    exported = json.loads((mirror / f"recbole/{name}.json").read_text())
    manifest = import_model(
        mirror / f"recbole/{name}.safetensors", dataset=dataset, out=tmp_path / "m"
    )
    model = Model.load(str(tmp_path / "m"))
    assert model.catalogue.ids.to_pylist() == exported["item_tokens"][1:]
    coverage = manifest["trained_on"]["checks"]["coverage"]
    assert coverage["shared"] == coverage["dataset_items"] - 3 < coverage["model_items"] == 80

    histories = [model.catalogue.numbers(pa.array(case["history"])) for case in exported["cases"]]
    items, scores = Engine(model).top(
        Sequences.from_lists(histories), 80, rules=CandidateMask(True)
    )
    expected = np.array([case["scores"][1:] for case in exported["cases"]])
    np.testing.assert_allclose(scores, np.take_along_axis(expected, items, 1), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("SASRec", {"hidden_act": "relu"}, "hidden_act = 'relu' is not supported"),
        ("LightSANs", {"n_heads": None}, "n_heads = None"),
        ("SASRec", {"MAX_ITEM_LIST_LENGTH": 50}, "positions has shape"),
        ("NextItNet", {"dilations": [1, 0]}, "dilations"),
        ("NARM", {"model": "BERT4Rec"}, "BERT4Rec is not among"),
        ("NARM", {"model": "GRU4Rec"}, "lacks"),
        ("NARM", {"item_tokens": ["[PAD]", "a"]}, "2 item tokens for a table of 81"),
        ("NARM", {"item_tokens": ["a"] * 81}, "'a' is repeated"),
        ("NARM", {"config": None}, "export_recbole.py"),
        ("SASRec", None, "without their .json"),
    ],
)
def test_what_is_unsupported_is_named(name, change, message, mirror, dataset, tmp_path):
    shutil.copy(mirror / f"recbole/{name}.safetensors", tmp_path / "x.safetensors")
    if change:
        exported = json.loads((mirror / f"recbole/{name}.json").read_text())
        (exported if change.keys() <= exported.keys() else exported["config"]).update(change)
        (tmp_path / "x.json").write_text(json.dumps(exported))
    with pytest.raises(InputError, match=message):
        import_model(tmp_path / "x.safetensors", dataset=dataset, out=tmp_path / "m")


def test_a_pth_file_points_to_the_exporter(tmp_path):
    (tmp_path / "x.pth").write_bytes(pickle.GLOBAL + b"recbole.config.configurator\nConfig\n.")
    dataset = dataset_of([[1, 2, 3]], tmp_path / "data")
    with pytest.raises(InputError, match=r"pipelines/export_recbole\.py"):
        import_model(tmp_path / "x.pth", dataset=dataset, out=tmp_path / "m")


def test_the_exporter_stands_alone():
    exporter = Path(__file__).parents[2] / "pipelines/export_recbole.py"
    assert "import tta4sr" not in exporter.read_text()
    assert "from tta4sr" not in exporter.read_text()
    done = subprocess.run(
        [sys.executable, "-IS", exporter, "missing.pth", "out"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (1, "error: missing.pth does not exist\n")
