"""Graphs as exporters write them come in, and a mistake gets one line that names it."""

import json
import re
import sys
from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch

from tests.backbones.conftest import ITEMS, dataset_of, learn, walks
from tests.opaque.graphs import Calling, Shop, export
from tta4sr import InputError, Recommender, import_model, storage
from tta4sr.backbones.card import ModelCard, fingerprint
from tta4sr.backbones.onnx_network import OnnxNetwork

WINDOW = 8
IDS = [f"sku-{item * 7 % ITEMS}" for item in range(ITEMS)]
ROWS = [[IDS[item] for item in row] for row in walks(120, 8)]
LINES = ["[PAD]", *IDS]
HISTORIES = [ROWS[n][: 1 + n % 7] for n in range(9)] + [IDS[:20]]
CODES = torch.arange(ITEMS + 1)
SWAPPED = torch.cat([CODES[:-2], CODES[-2:].flip(0)])
ONES = torch.ones(2, WINDOW, dtype=torch.long)


@pytest.fixture(scope="module")
def shop():
    """Trained without padding, so it is right only if none comes before the items."""
    torch.manual_seed(0)
    return learn(Shop(ITEMS))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return dataset_of(ROWS, tmp_path_factory.mktemp("opaque") / "data")


@pytest.fixture
def run(dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(file="shop.onnx", **options):
        import_model(file, dataset=dataset, out="model", **{"item_ids": LINES} | options)
        return Recommender.load("model").recommend(HISTORIES, 5)

    return run


def expected(shop):
    lists = []
    for history in HISTORIES:
        scores = shop(torch.tensor([[LINES.index(item) for item in history[-WINDOW:]]]))[0, 1:]
        ranked = [IDS[item] for item in scores.argsort(descending=True)]
        lists.append([item for item in ranked if item not in history][:5])
    return lists


RIGHT, NONE = {"padding": "right"}, {"padding": "none", "window": WINDOW}
EXPORTS = {
    "any length": (Shop.forward, {"x": ONES}, (0, 1), NONE),
    "int32": (Shop.forward, {"x": ONES.int()}, (0, 1), NONE),
    "floats": (Shop.forward, {"x": ONES.float()}, (0, 1), NONE),
    "probabilities": (lambda m, x: m(x).softmax(1), {"x": ONES}, (0, 1), NONE),
    "every position": (Shop.everywhere, {"x": ONES}, (0,), RIGHT),
    "a fixed batch": (Shop.everywhere, {"x": ONES.repeat(2, 1)}, (), RIGHT),
    "a length": (Shop.at, {"x": ONES, "seq_len": ONES[:, 0].int()}, (0,), RIGHT),
    "a length first": (lambda m, n, x: m.at(x, n), {"len": ONES[:, :1], "x": ONES}, (0,), RIGHT),
    "a mask": (lambda m, x, k: m.at(x, k.sum(1)), {"x": ONES, "mask": ONES.float()}, (0,), RIGHT),
    "a mask of padding": (
        lambda m, x, k: m.at(x, (~k).sum(1).clamp(min=1)),
        {"x": ONES, "k": ONES == 0},
        (0,),
        RIGHT,
    ),
    "no padding column": (lambda m, x: m(x)[:, 1:], {"x": ONES}, (0, 1), NONE),
    "its own seen filter": (lambda m, x: m(x).scatter(1, x, -torch.inf), {"x": ONES}, (0, 1), NONE),
    "a batch's mean": (lambda m, x: m(x) * m(x).mean().exp(), {"x": ONES}, (0, 1), NONE),
    "an odd name": (Shop.forward, {"masked_items": ONES}, (0, 1), NONE),
    "other outputs": (lambda m, x: (x * 0.5, m(x)[:, 0], m(x)), {"x": ONES}, (0, 1), NONE),
    "a top-k": (lambda m, x: m(x).topk(10), {"x": ONES}, (0, 1), NONE),
    "a top-k of probabilities": (lambda m, x: m(x).softmax(1).topk(3), {"x": ONES}, (0, 1), NONE),
    "a top-k's ids": (lambda m, x: (CODES * 7)[m(x).topk(3)[1]], {"x": ONES}, (0, 1), NONE),
    "shuffled ids": (lambda m, x: (SWAPPED * 3 // 2)[m(x).topk(3)[1]], {"x": ONES}, (0, 1), NONE),
    "a top-k and its input": (lambda m, x: (*m(x).topk(3), m(x)), {"x": ONES}, (0, 1), NONE),
    "a top-k of items": (lambda m, x: m(x)[:, 1:].topk(3)[1] + 1, {"x": ONES}, (0, 1), NONE),
    "k as an input": (lambda m, x, k: m(x).topk(k), {"x": ONES, "k": CODES[3]}, (0, 1), NONE),
    "an argmax": (lambda m, x: m(x).argmax(1), {"x": ONES}, (0, 1), NONE),
    "a full sort": (lambda m, x: m(x).sort(descending=True), {"x": ONES}, (0, 1), NONE),
    "an argmax inside": (
        lambda m, x: m.at(x, ((x > 0) * CODES[1:9]).float().argmax(1) + 1),
        {"x": ONES},
        (0,),
        RIGHT,
    ),
    "a state too": (lambda m, x: (m.embedding(x)[:, -1], m(x)), {"x": ONES}, (0, 1), NONE),
}


@pytest.mark.parametrize(("call", "inputs", "sizes", "options"), EXPORTS.values(), ids=EXPORTS)
def test_an_export_ranks_as_the_original(run, shop, call, inputs, sizes, options):
    export(Calling(shop, call), "shop.onnx", inputs, sizes)
    assert [found.items for found in run(**options)] == expected(shop)


def test_probabilities_become_their_logs(run, shop):
    def with_a_mask(model, history, is_padding):  # NaN if the mask is taken to mark the items
        items = (~is_padding).sum(1, keepdim=True)
        return (model(history) * items / items).softmax(1)

    export(Calling(shop, with_a_mask), "shop.onnx", {"x": ONES, "mask": ONES == 0}, (0, 1))
    logs = shop(torch.tensor([[LINES.index(HISTORIES[0][0])]])).log_softmax(1)[0]
    first = run(**NONE)[0]
    assert first.scores[0] == pytest.approx(float(logs[LINES.index(first.items[0])]), abs=1e-4)


@pytest.fixture
def graph(run, shop):
    return onnx.load(export(Calling(shop, Shop.everywhere), "shop.onnx", {"x": ONES}))


def test_external_weights_come_along_but_only_from_the_graphs_folder(run, shop, graph):
    Path("in").mkdir()
    onnx.save(graph, "in/shop.onnx", save_as_external_data=True, location="w", size_threshold=0)
    assert [found.items for found in run("in/shop.onnx", **RIGHT)] == expected(shop)
    Path("in/w").rename("w")
    Path("in/link").symlink_to("../w")
    assert Recommender.load("model").recommend(HISTORIES, 5)[0].items == expected(shop)[0]
    for location in "w", "../w", "link", str(Path("w").resolve()):
        for tensor in graph.graph.initializer:
            tensor.external_data[0].value = location
        Path("in/shop.onnx").write_bytes(graph.SerializeToString())
        with pytest.raises(InputError, match="must be a whole file in its own local folder"):
            run("in/shop.onnx", **RIGHT)

    # A folder from elsewhere can hold any graph, under a fingerprint that matches.
    card = ModelCard.open("model")
    Path("model/model.onnx").write_bytes(graph.SerializeToString())
    found = fingerprint(card.manifest, card.catalogue.ids, storage.sha256("model/model.onnx"))
    storage.write_json("model/model.json", card.manifest | {"fingerprint": found})
    with pytest.raises(InputError, match="takes weights from another file"):
        Recommender.load("model")


def refusal(run, **options):
    with pytest.raises(InputError) as raised:
        run(**options)
    assert "\n" not in str(raised.value) and not Path("model").exists()
    return str(raised.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"padding": "none"}, "takes exactly 8 items; give --padding"),
        ({"window": 9}, "takes exactly 8 items; leave out --window"),
        ({"item_ids": IDS}, r"no \[PAD\] line"),
        ({"item_ids": [*IDS, "[PAD]"]}, "--item-ids is shifted: add the missing line"),
        ({"item_ids": ["item_id", *LINES]}, "has the line 'item_id'"),
        ({"item_ids": ["<pad>", *IDS]}, "has the line '<pad>'"),
        ({"item_ids": [*LINES, "a", "b"]}, "41 columns and --item-ids has 43 lines"),
        ({"item_ids": LINES[:-1]}, "41 columns and --item-ids has 40 lines"),
        ({"item_ids": None}, "needs --item-ids"),
    ],
)
def test_a_wrong_option_is_named(run, graph, options, message):
    assert re.search(message, refusal(run, **RIGHT | options))


@pytest.mark.parametrize("name", ["a top-k", "a top-k and its input", "an argmax inside"])
def test_a_wrong_id_file_is_still_named_beside_a_top_k(run, shop, name):
    export(Calling(shop, EXPORTS[name][0]), "shop.onnx", {"x": ONES})
    assert "41 columns and --item-ids has 43 lines" in refusal(run, item_ids=[*LINES, "a", "b"])


@pytest.mark.parametrize(
    ("listed", "message"),
    [([], "install onnxruntime-gpu"), (["CUDAExecutionProvider"], "could not start CUDA")],
)
def test_a_fall_back_to_the_cpu_is_reported(graph, monkeypatch, caplog, listed, message):
    start = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)
    monkeypatch.setattr(
        onnxruntime,
        "InferenceSession",
        lambda graph, options, providers, **others: start(graph, options, providers[-1:], **others),
    )
    network = OnnxNetwork(graph.SerializeToString())
    assert not caplog.text
    network._session(torch.device("cuda", 0))
    assert "runs on the CPU" in caplog.text and message in caplog.text


def test_scores_that_lost_the_paddings_column_and_kept_the_masks_are_named(run, shop):
    def served(model, history):
        scores = model(history.clamp(max=ITEMS))
        return torch.cat([scores, scores[:, :1]], 1)[:, 1:].topk(3)[1] + 1

    export(Calling(shop, served), "shop.onnx", {"x": ONES}, (0, 1))
    assert "scores start one line later" in refusal(run, item_ids=[*LINES, "[MASK]"], **NONE)


def test_a_wrong_padding_side_is_named(run, shop):
    export(shop, "shop.onnx", {"x": ONES})
    assert re.search("padded on the left .* give --padding left", refusal(run, **RIGHT))
    export(Calling(shop, Shop.at), "shop.onnx", {"x": ONES, "lengths": ONES[:, 0]})
    assert re.search("padded on the right .* give --padding right", refusal(run))


@pytest.mark.parametrize(
    ("call", "inputs", "message"),
    [
        (lambda m, x, t: m(x + t), {"x": ONES, "times": ONES * 0}, "inputs are .*times"),
        (lambda m, x: m(x).argmin(1), {"x": ONES}, "gives no scores"),
        (lambda m, x: (-m(x)).topk(5, largest=False), {"x": ONES}, "ends in a top-k"),
        (lambda m, x: (m(x).topk(20)[0] @ torch.eye(20)).topk(5), {"x": ONES}, "ends in a top-k"),
        (lambda m, x: m(x).topk(20)[0] @ torch.randn(20, 20), {"x": ONES}, "ends in a top-k"),
        (lambda m, x: SWAPPED[m(x)[:, SWAPPED].topk(3)[1]], {"x": ONES}, "items it renumbers"),
        (lambda m, x: SWAPPED[m(x)[:, SWAPPED].argmax(1)], {"x": ONES}, "items it renumbers"),
        (lambda m, x: m.embedding(x)[:, -1], {"x": ONES}, "scores 16 columns"),
        (lambda m, x: m(x).sum(0), {"x": ONES}, r"gave \[41\] for histories"),
        (lambda m, x: m(x) + torch.rand_like(m(x)), {"x": ONES}, "scores are random"),
        (lambda m, x, u: m(x) + u[:, None], {"x": ONES, "user_id": ONES[:, 0]}, "inputs are"),
        (lambda m, x: m(x).log(), {"x": ONES}, "NaN"),
        (lambda m, x: m(x.view(2, WINDOW)), {"x": ONES}, "left the batch size open"),
    ],
)
def test_an_unsupported_graph_is_named(run, shop, call, inputs, message):
    export(Calling(shop, call), "shop.onnx", inputs)
    assert re.search(message, refusal(run))


@pytest.mark.parametrize(
    ("domain", "name", "message"),
    [
        ("ai.onnx.contrib", "Relu", "custom operator 'ai.onnx.contrib.Relu'"),
        ("com.microsoft", "EPContext", "custom operator"),
        ("", "Unheard", "ONNX Runtime cannot run this graph: .*Unheard"),
    ],
)
def test_an_unknown_operator_is_named(run, graph, domain, name, message):
    node = next(node for node in graph.graph.node if node.op_type == "Relu")
    node.domain, node.op_type = domain, name
    onnx.save(graph, "shop.onnx")
    assert re.search(message, refusal(run, **RIGHT))


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1"])
def test_another_file_is_named(run, content):
    Path("shop.onnx").write_bytes(content)
    assert "export it again" in refusal(run)


def test_the_documented_class_with_only_a_forward_pass(run, shop, monkeypatch):
    docs = (Path(__file__).parents[2] / "docs/models.md").read_text()
    [code] = re.findall(r"```python\n(# shop_scores.py.*?)```", docs, re.DOTALL)
    assert len(code.splitlines()) < 10
    Path("shop_scores.py").write_text(code)
    Path("my_model.py").write_text("from tests.opaque.graphs import Shop as MyModel")
    monkeypatch.syspath_prepend(".")
    torch.save(shop.state_dict(), "shop.pt")
    found = run("shop.pt", backbone="shop_scores:ShopScores", argument="items=40", **NONE)
    assert [one.items for one in found] == expected(shop)
    del sys.modules["shop_scores"], sys.modules["my_model"]


def test_a_stored_version_2_model_opens():
    folder = Path(__file__).with_name("stored") / "version-2"
    stored = json.loads((folder / "expected.json").read_text())
    found = Recommender.load(folder / "model").recommend(stored["histories"], 5)
    assert [one.items for one in found] == stored["lists"]
