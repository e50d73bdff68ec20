"""Runs the example in docs/models.md, and then the mistakes that a reader could make with it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch

from tests.backbones.conftest import ITEMS, dataset_of, learn, walks
from tta4sr import InputError, import_model

DOCS = (Path(__file__).parents[2] / "docs/models.md").read_text()
[CODE] = re.findall(r"```python\n(# shop_model.py.*?)```", DOCS, re.DOTALL)
[COMMANDS] = re.findall(r"```sh\n(.*?)```", DOCS, re.DOTALL)
IDS = [f"sku-{item * 7 % ITEMS}" for item in range(ITEMS)]  # not in the dataset's order
# One of the model's items never occurs, and one of the dataset's is new.
ROWS = [[IDS[item] for item in row if item] for row in walks(120, 8)] + [[*IDS[1:4], "new"]]


@pytest.fixture(scope="module")
def original():
    torch.manual_seed(0)
    exec(CODE, names := {})
    return learn(names["ShopModel"](ITEMS, 16))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return dataset_of(ROWS, tmp_path_factory.mktemp("own") / "data")


def ranking(original, history, keep_seen=False):
    scores = original(torch.tensor([[IDS.index(item) + 1 for item in history[-20:]]]))[0, 1:]
    ranked = [IDS[item] for item in scores.argsort(descending=True)]
    return [item for item in ranked if keep_seen or item not in history]


def write_lists(original, keep_seen=False):
    histories = [row[: 1 + number % 7] for number, row in enumerate(ROWS[:20])] + [IDS[:25]]
    lists = [{"history": h, "top": ranking(original, h, keep_seen)[:10]} for h in histories]
    Path("top.jsonl").write_text("".join(json.dumps(row) + "\n" for row in lists))


@pytest.fixture(autouse=True)
def folder(original, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("shop_model.py").write_text(CODE)
    Path("items.txt").write_text("\n".join(IDS) + "\n")
    torch.save(original.state_dict(), "shop.pt")
    write_lists(original)
    yield
    sys.modules.pop("shop_model", None)


@pytest.fixture
def run(dataset):
    def run(**changes):
        options = {"backbone": "shop_model:ShopBackbone", "argument": ["items=40", "width=16"]}
        options |= {"item_ids": "items.txt", "verify": "top.jsonl"} | changes
        return import_model("shop.pt", dataset=dataset, out="model", **options)

    return run


def test_the_documented_commands_rank_as_the_original_does(original, ray_head):
    dataset_of(ROWS, Path("data/shop").resolve())
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", COMMANDS], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    ranks = pq.read_table("runs/shop/ranks", filters=[("policy", "=", "none")]).to_pydict()
    ranks = dict(zip(ranks["user_id"], ranks["rank"], strict=True))
    assert ranks.pop("u120") > ITEMS
    assert ranks == {
        f"u{user}": ranking(original, row[:-1]).index(row[-1]) + 1
        for user, row in enumerate(ROWS[:-1])
    }


@pytest.mark.parametrize("keep_seen", [False, True])
def test_coverage_and_lists_are_reported(run, original, keep_seen, capsys):
    write_lists(original, keep_seen)
    Path("items.txt").write_text("\r\n".join(IDS), "utf-8-sig")
    checks = run()["trained_on"]["checks"]
    assert checks["coverage"] == {"shared": 39, "dataset_items": 40, "model_items": 40}
    assert checks["verified"] == {"matching": 21, "lists": 21}
    assert checks["fit"]["verdict"] == "fits"
    said = capsys.readouterr()
    assert "knows 39 of the dataset's 40 items, and the dataset has 39 of the model's" in said.out
    assert "such as 'new'" in said.err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("window = 20", "window = 2", "lists match the original system's, and line"),
        ("window = 20", "window = None", "window must be a whole number"),
        ("weight[1:]", "weight", "41 rows for 40 item ids"),
        ("bias[1:]", "bias", r"item_bias\(\) gave"),
        ("(embedded)[0][:, -1]", "(embedded)[0]", r"encode\(\) gave"),
        ("batch_first=True", "batch_first=False", "alone in the batch"),
        ("items + 1)\n\n    def encode", "items + 2)\n\n    def encode", "trial batch: IndexError"),
        ("def encode", "def encoder", "NotImplementedError"),
        ("ShopModel, Backbone", "ShopModel", "not a subclass of tta4sr.Backbone"),
        ("self.head", "self.top", "lacks what ShopBackbone needs: top.bias"),
        ("from torch", "from torch from", "invalid syntax .shop_model.py, line 2"),
    ],
)
def test_a_mistake_in_the_class_is_named(run, old, new, message):
    assert old in CODE
    Path("shop_model.py").write_text(CODE.replace(old, new))
    with pytest.raises(InputError, match=message):
        run()
    assert not Path("model").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"item_ids": None}, "both --backbone and --item-ids"),
        ({"argument": "items=40"}, "TypeError.*width"),
        ({"argument": "items"}, "NAME=VALUE"),
        ({"backbone": "nowhere:Model"}, "PYTHONPATH"),
        ({"backbone": "__main__:Model"}, "move the class into a module"),
        ({"verify": "missing.jsonl"}, "--verify .* does not exist"),
        ({"trained_until": "soon"}, "--trained-until"),
    ],
)
def test_a_mistake_in_the_options_is_named(run, changes, message):
    with pytest.raises(InputError, match=message):
        run(**changes)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("items.txt", "a\n \nb", "line 2 is empty"),
        ("items.txt", "\n".join([*IDS[1:], IDS[1]]), "'sku-7' is repeated"),
        ("items.txt", "\n".join([IDS[1], IDS[0], *IDS[2:]]), "lists match"),
        ("top.jsonl", "", "must hold 1 to"),
        ("top.jsonl", '\n{"history": ["sku-1"]}', "line 2 is not JSON like"),
        ("top.jsonl", '{"history": [], "top": ["sku-1"]}', "history must be a list"),
        ("top.jsonl", '{"history": ["sku-1"], "top": ["[PAD]"]}', r"no item '\[PAD\]'"),
    ],
    ids=range(7),
)
def test_a_mistake_in_a_file_is_named(run, file, text, message):
    Path(file).write_text(text)
    with pytest.raises(InputError, match=message):
        run()


def test_ids_that_the_dataset_never_uses_are_refused(run):
    Path("items.txt").write_text("\n".join(map(str, range(ITEMS))))
    with pytest.raises(InputError, match=r"share no item id.*'0'.*'new'"):
        run(verify=None)
    assert run(verify=None, force=True)["trained_on"]["checks"]["fit"]["verdict"] == "unclear"


def test_tied_items_may_come_in_either_order(run, original):
    weights = {name: tensor.clone() for name, tensor in original.state_dict().items()}
    weights["head.weight"][1:3], weights["head.bias"][1:3] = 0, 100
    torch.save(weights, "shop.pt")
    tops = [IDS[:2], IDS[1::-1], IDS[:1], IDS[1:2]]
    Path("top.jsonl").write_text(
        "\n".join(json.dumps({"history": IDS[5:7], "top": t}) for t in tops)
    )
    assert run()["trained_on"]["checks"]["verified"] == {"matching": 4, "lists": 4}


def test_ids_may_be_padded_or_in_memory(run):
    expected = run()["fingerprint"]
    Path("items.txt").write_text("".join(f"{item} \r\n" for item in IDS) + "\n")
    assert run()["fingerprint"] == run(item_ids=IDS)["fingerprint"] == expected
    for ids in IDS, ["<pad>", *IDS], {item: n for n, item in enumerate(IDS, 1)}:
        Path("items.json").write_text(json.dumps(ids))
        assert run(item_ids="items.json", verify=None)["fingerprint"] == expected
