"""An id map, as projects save it, gives the model that the plain list of ids gives."""

import gzip
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from tests.backbones.conftest import ITEMS, dataset_of, learn, walks
from tests.opaque.graphs import Calling, Shop, export
from tta4sr import InputError, import_model
from tta4sr.importing.id_maps import read_id_map

NAMES = [f"sku-{item * 7 % ITEMS}" for item in range(ITEMS)]
NUMBERS = [int(item) + 1 for item in np.random.default_rng(0).permutation(ITEMS)]
EXAMPLE = {"x": torch.ones(2, 8, dtype=torch.long)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    torch.manual_seed(0)
    folder, shop = tmp_path_factory.mktemp("maps"), learn(Shop(ITEMS))
    export(Calling(shop, Shop.everywhere), folder / "first.onnx", EXAMPLE)
    moved = Calling(shop, lambda m, x: m.everywhere((x + 1) % (ITEMS + 1)).roll(-1, 2))
    export(moved, folder / "last.onnx", EXAMPLE)
    for name, ids in ("names", NAMES), ("numbers", NUMBERS):
        dataset_of(np.array(ids)[walks(120, 8)], folder / name)
    return folder


@pytest.fixture
def run(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(item_ids, dataset="names", graph="first.onnx"):
        options = {"item_ids": item_ids, "padding": "right", "out": "model"}
        return import_model(folder / graph, dataset=folder / dataset, **options)["fingerprint"]

    return run


def saved(name, content):
    if name.endswith(".parquet"):
        pq.write_table(pa.table(content), name)
    elif name.endswith(".gz"):
        Path(name).write_bytes(gzip.compress(content.encode()))
    else:
        Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return name


def pairs(ids, start):
    """Index and id, in no order."""
    return sorted(enumerate(ids, start), key=lambda pair: pair[0] * 17 % 41)


def rows(head, row, ids, start=1):
    return head + "".join(row.format(n=n, id=id) + "\n" for n, id in pairs(ids, start))


def with_pandas_index(ids, start):
    index = {"kind": "range", "name": None, "start": start, "stop": start + len(ids), "step": 1}
    return pa.table({"id": ids}, metadata={"pandas": json.dumps({"index_columns": [index]})})


MAPS = {
    "to-index.json": lambda ids: {id: n for n, id in pairs(["<pad>", *ids], 0)},
    "from-1.json": lambda ids: {id: n for n, id in pairs(ids, 1)},
    "from-0.json": lambda ids: json.dumps({id: n for n, id in pairs(ids, 0)}, indent=2),
    "to-id.json": lambda ids: dict(pairs(ids, 1)),
    "list.json": lambda ids: ids,
    "null.json": lambda ids: [None, *ids],
    "zero.json": lambda ids: [0, *ids],
    "minus-one.json": lambda ids: {"<pad>": -1, "gone": -1} | {id: n for n, id in pairs(ids, 1)},
    "no-index.json": lambda ids: {"gone": None} | {id: n for n, id in pairs(ids, 1)},
    "joined.csv": lambda ids: rows("item,token_no\ngone,\n", "{id},{n}", ids),
    "pairs.json": lambda ids: pairs(ids, 1),
    "records.json": lambda ids: [{"item": id, "idx": n} for n, id in pairs(ids, 1)],
    "by-id.json": lambda ids: {id: {"row": n, "title": "x"} for n, id in pairs(ids, 1)},
    "columns.json": lambda ids: {"idx": list(range(ITEMS, 0, -1)), "id": ids[::-1]},
    "several.json": lambda ids: {"users": {"u1": 1}, "items": dict(pairs(ids, 1)), "count": 40},
    "counts.json": lambda ids: {"n": dict.fromkeys(ids, 9), "to": dict(pairs(ids, 1))},
    "lines.jsonl": lambda ids: rows("", '{{"id": "{id}", "index": {n}}}', ids),
    "rows.parquet": lambda ids: {"item_id": [None, *ids], "events": [0] + [16] * ITEMS},
    "a-rank.parquet": lambda ids: {"item_id": ids, "rank": list(range(ITEMS, 0, -1))},
    "index.parquet": lambda ids: {"item_id": list(range(ITEMS, 0, -1)), "raw": ids[::-1]},
    "pandas.parquet": lambda ids: with_pandas_index(ids, 1),
    "header.csv": lambda ids: rows("item_id,title,index\n", '"{id}","a, b",{n}', ids),
    "from-0.csv.gz": lambda ids: rows(",item\n", "{n},{id}", ids, 0),
    "series.csv": lambda ids: rows(",0\n", "{id},{n}.0", ids, 0),
    "one-column.csv": lambda ids: "\n".join(["item_id", '""', *map(str, ids)]),
    "bare.tsv": lambda ids: rows("", "{id}\t{n}", ["", *ids], 0),
    "pandas.tsv": lambda ids: rows("\titem\n", "{n}\t{id}", ["PAD", *ids], 0),
    "spaces.txt": lambda ids: rows("org_id remap_id\n", "{id} {n}", ids, 0),
}


@pytest.mark.parametrize("name", MAPS)
@pytest.mark.parametrize(("dataset", "ids"), [("names", NAMES), ("numbers", NUMBERS)])
def test_a_map_gives_the_model_of_the_plain_list(run, name, dataset, ids):
    assert run(saved(name, MAPS[name](ids)), dataset) == run(["[PAD]", *ids], dataset)


def test_a_map_may_be_longer_than_a_line_of_a_list(run):
    saved("ids.json", json.dumps(NAMES).replace(" ", " " * 300_000))
    assert run("ids.json") == run(["[PAD]", *NAMES])


def test_a_first_id_that_the_dataset_lacks_is_no_header(run):
    ids = ["apple", *NAMES[1:]]
    assert ids in read_id_map(saved("ids.csv", "\n".join(ids)), NAMES).values()


def test_the_padding_may_follow_the_items(run):
    expected = run([*NAMES, "[PAD]"], graph="last.onnx")
    assert run(saved("ids.json", NAMES), graph="last.onnx") == expected
    assert run(saved("ids.json", [*NAMES, "<PAD>"]), graph="last.onnx") == expected


def test_an_unknown_token_is_neither_an_item_nor_the_padding(run):
    run(saved("ids.json", ["<unk>", *NAMES[1:], "<pad>"]), graph="last.onnx")
    assert json.loads(Path("model/model.json").read_text())["interface"]["pads"] == [ITEMS, 0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"sku-0": 1, "sku-7"', "not valid JSON"),
        ("a.json", {}, "holds no item ids"),
        ("a.json", {id: max(n, 2) for n, id in pairs(NAMES, 1)}, "gives 2 ids the index 2"),
        ("a.json", [*NAMES[:-1], NAMES[0]], "'sku-0' is repeated"),
        ("a.csv", rows("id,no\n", "{id},{n}", NAMES).replace(",7\n", ",8\n"), "2 ids the index 8"),
        ("a.csv", rows("id,index\n", "{id},{n}", NAMES).replace(",7\n", ",7x\n"), "index '7x'"),
        ("a.json", NAMES[:30], "scores 41 columns"),
        ("a.csv", rows("id,index\n", "other-{id},{n}", NAMES), "share no item id"),
    ],
    ids=range(8),
)
def test_a_faulty_map_is_named(run, name, content, message):
    with pytest.raises(InputError, match=message):
        run(saved(name, content))


def test_what_the_dataset_cannot_tell_is_asked(run, folder):
    dataset_of([NAMES[:5]], folder / "tiny")
    with pytest.raises(InputError, match=r"does not show whether .*padding token.* one id a line"):
        run(saved("ids.json", NAMES), "tiny")
    assert run(saved("ids.json", dict(pairs(NAMES, 1))), "tiny") == run(["[PAD]", *NAMES], "tiny")
