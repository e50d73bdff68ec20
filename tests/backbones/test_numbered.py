"""Checkpoints without item ids, and what `import` refuses."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.backbones.conftest import ITEMS, dataset_of, learn, walks
from tta4sr import InputError, import_model, prepare
from tta4sr.backbones.model import Model
from tta4sr.data.dataset import Dataset
from tta4sr.inference.engine import Engine

WINDOW = 8


class PaddedGRU(nn.Module):
    """In the layout of the paper's checkpoints, at other sizes."""

    def __init__(self):
        super().__init__()
        self.item_embedding = nn.Embedding(ITEMS + 2, 12)
        self.gru_layers = nn.GRU(12, 20, 2, bias=False, batch_first=True)
        self.dense = nn.Linear(20, 12)

    def forward(self, rows):
        states, _ = self.gru_layers(self.item_embedding(F.pad(rows, (WINDOW - rows.shape[1], 0))))
        return self.dense(states[:, -1]) @ self.item_embedding.weight.T


@pytest.fixture(scope="module")
def original():
    torch.manual_seed(0)
    return learn(PaddedGRU())


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return dataset_of(walks(120, 8) + 1, tmp_path_factory.mktemp("shop") / "data")


@pytest.fixture
def run(original, shop, tmp_path):
    def run(weights=None, dataset=shop, **options):
        torch.save(original.state_dict() if weights is None else weights, tmp_path / "weights.pt")
        options = {"window": WINDOW} | options
        return import_model(tmp_path / "weights.pt", dataset=dataset, out=tmp_path / "m", **options)

    return run


def scores(model, ids):
    backbone, known = model.backbone, model.catalogue.ids.to_pylist()
    embedded = backbone.embed(torch.tensor([[known.index(str(item)) for item in ids]]))
    return backbone.encode(embedded)[0] @ backbone.item_table().T


def test_rows_follow_the_files_ids_when_the_dataset_lacks_some(run, original, tmp_path):
    rows = [[item for item in row if item not in (1, 7, 20)] for row in walks(120, 8) + 1]
    manifest = run(dataset=dataset_of(rows, tmp_path / "gaps"), trained_until="2024-01-01")
    model = Model.load(str(tmp_path / "m"))
    ids = [int(item) for item in model.catalogue.ids.to_pylist()]
    assert len(ids) == ITEMS - 3
    expected = original(torch.tensor([[8, 21, 40]]))[0, ids]
    torch.testing.assert_close(scores(model, [8, 21, 40]), expected, atol=1e-4, rtol=0)
    assert torch.equal(model.backbone.mask_embedding(), original.item_embedding.weight[-1])
    assert model.catalogue.counts.tolist() == [sum(i in row[:-2] for row in rows) for i in ids]
    assert manifest["trained_on"]["until"] == 1_704_067_200 * 10**9
    assert manifest["trained_on"]["dataset"] is None


def test_other_ids_are_refused_unless_forced(run, tmp_path):
    shuffled = np.random.default_rng(0).permutation(ITEMS)[walks(120, 8)] + 1
    dataset = dataset_of(shuffled, tmp_path / "shuffled")
    with pytest.raises(InputError, match=r"do not fit.*item ids mean other items.*--force"):
        run(dataset=dataset)
    assert not (tmp_path / "m").exists()
    checks = run(dataset=dataset, force=True)["trained_on"]["checks"]
    assert checks["fit"]["verdict"] == "near chance"


def test_the_fit_never_looks_at_held_out_items(run, tmp_path):
    rows = walks(120, 8) + 1
    rows[:, -2:] = (rows[:, -2:] + 15) % ITEMS + 1
    assert run(dataset=dataset_of(rows, tmp_path / "d"))["trained_on"] == run()["trained_on"]


def test_a_tiny_dataset_gets_a_warning(run, tmp_path, capsys):
    run(dataset=dataset_of([[1, 2, 3, 4], [9, 10, 11]], tmp_path / "tiny"))
    assert "too small to show" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("key", "prefix"),
    [("state_dict", "module."), ("model_state_dict", "_orig_mod."), ("model", "model._orig_mod.")],
)
def test_a_wrapped_state_dict_is_the_same_model(run, original, key, prefix):
    wrapped = {prefix + name: tensor for name, tensor in original.state_dict().items()}
    assert run({"epoch": 3, key: wrapped})["fingerprint"] == run()["fingerprint"]


def test_a_table_without_a_mask_row_keeps_its_last_item(run, original, tmp_path):
    table = original.item_embedding.weight[:-1]
    assert run(original.state_dict() | {"item_embedding.weight": table})["items"] == ITEMS
    backbone = Model.load(str(tmp_path / "m")).backbone
    assert torch.equal(backbone.item_table(), table[1:])
    assert not torch.equal(backbone.mask_embedding(), table[-1])


@pytest.mark.parametrize(
    ("item", "message"), [("42", "go up to 42"), ("0", "'0'"), ("07", "'07'"), ("sku", "'sku'")]
)
def test_ids_that_name_no_row_are_refused_even_when_forced(run, tmp_path, item, message):
    with pytest.raises(InputError, match=message):
        run(dataset=dataset_of([[1, 2, 3, item]], tmp_path / "d"), force=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dense.bias": None}, "lacks .*output.bias"),
        ({"item_embedding.weight": None}, "no usable tensor"),
        ({"gru_layers.bias_ih_l0": torch.zeros(60)}, "does not use: gru.bias_ih_l0"),
        ({"dense.bias": torch.zeros(3)}, r"shape \[3\]"),
        ({"dense.bias": torch.full((12,), torch.nan)}, "NaN"),
        ({"gru_layers.weight_hh_l0": None}, "--backbone"),
        ({"epoch": 3}, "not a state dict"),
    ],
)
def test_weights_that_are_not_the_model_are_refused(run, original, change, message):
    weights = original.state_dict() | change
    with pytest.raises(InputError, match=message):
        run({name: value for name, value in weights.items() if value is not None})


def test_an_option_that_would_be_ignored_is_refused(run):
    with pytest.raises(InputError, match="--heads 4 does not apply"):
        run(heads=4)


def test_code_in_a_checkpoint_never_runs(run, tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with pytest.raises(InputError, match="never run"):
        run({"weight": Touches()})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["x.pt", "x.safetensors"])
@pytest.mark.parametrize("content", [b"", b"<html>", b"PK\x03\x04cut", pickle.dumps([1], 2)])
def test_a_damaged_file_gets_one_line(shop, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        import_model(tmp_path / name, dataset=shop, out=tmp_path / "m")


def test_a_wrong_path_fails_before_torch_loads(shop, tmp_path):
    command = ["import", "missing.pt", "--dataset", shop, "--out", tmp_path / "m"]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tta4sr", *command],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert done.stderr.endswith("missing.pt does not exist\n")
    assert " torch\n" not in done.stderr


@pytest.fixture(scope="module")
def s3beauty(mirror, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3rec") / "beauty"
    prepare(mirror / "s3rec/Beauty.txt", out=folder)
    return folder


def test_the_papers_weights_are_refused_on_the_other_beauty_file(s3beauty, tmp_path):
    with pytest.raises(InputError, match="do not fit"):
        import_model("sasrec-beauty", dataset=s3beauty, out=tmp_path / "m")
    with pytest.raises(InputError, match="3 heads do not divide"):
        import_model("sasrec-beauty", dataset=s3beauty, out=tmp_path / "m", heads=3)


def plain_fmlp(weights, ids):
    def layer(name):
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    def norm(values, name):
        return F.layer_norm(values, [64], *layer(f"{name}LayerNorm"), 1e-12)

    table = weights["item_embeddings.weight"]
    x = norm(table[[0] * (50 - len(ids)) + ids] + weights["position_embeddings.weight"], "")
    for block in "item_encoder.layer.0", "item_encoder.layer.1":
        gains = torch.view_as_complex(weights[f"{block}.filterlayer.complex_weight"][0])
        spectrum = torch.fft.rfft(x, dim=0, norm="ortho") * gains
        x = norm(x + torch.fft.irfft(spectrum, 50, dim=0, norm="ortho"), f"{block}.filterlayer.")
        inner = F.gelu(F.linear(x, *layer(f"{block}.intermediate.dense_1")))
        change = F.linear(inner, *layer(f"{block}.intermediate.dense_2"))
        x = norm(x + change, f"{block}.intermediate.")
    return table[1:] @ x[-1]


def test_fmlp_gives_a_plain_forward_pass_and_the_documented_figures(mirror, s3beauty, tmp_path):
    checkpoint = mirror / "s3rec/FMLPRec-Beauty-4eval.pt"
    import_model(checkpoint, dataset=s3beauty, out=tmp_path / "m")
    model = Model.load(str(tmp_path / "m"))
    weights = torch.load(checkpoint, "cpu", weights_only=True)
    for ids in [12_101], [5, 900, 5], list(range(1, 51)):
        torch.testing.assert_close(scores(model, ids), plain_fmlp(weights, ids), atol=1e-4, rtol=0)
    cases = Dataset.open(str(s3beauty)).requests("test")
    ranks = Engine(model).ranks(cases.histories, cases.targets)
    assert (ranks <= 10).mean() == pytest.approx(0.0563, abs=1e-4)
    assert ((ranks <= 10) / np.log2(ranks + 1)).mean() == pytest.approx(0.0297, abs=1e-4)
