"""A researcher sets an operator of their own against one of the paper's."""

import re
import sys

import numpy as np
import polars as pl
import pytest

import tta4sr
from tests.commands.helpers import read_ranks
from tta4sr import InputError

OWN, PAPERS = "tests.commands.own_operators.latest", "tmask_r:sigma=0.5,m=10"
pytestmark = pytest.mark.xdist_group("bench")


@pytest.fixture(scope="module")
def bench(shop, tmp_path_factory):
    out = tmp_path_factory.mktemp("bench") / "run"
    tta = [f"{OWN}:keep=1", f"{OWN}:keep=50", "popularity:weight=-1"]
    given = {"dataset": shop.dataset, "model": shop.model, "seeds": 3, "actors": 0}
    [metrics] = tta4sr.evaluate(**given, tta=tta, baseline="tmask_r", out=out)
    return out, metrics


def test_gains_are_over_the_baseline(bench):
    out, metrics = bench
    baseline, own, *_ = metrics["policies"]
    assert metrics["baseline"] == baseline["policy"] == PAPERS
    [found] = tta4sr.compare([out] * 2, tta=["tmask_r", own["policy"]])
    gain = own["gain"]["ndcg_at_10"]
    assert [gain["value"], gain["low"]] == pytest.approx([found["difference"], found["low"]])
    assert gain["baseline"] == pytest.approx(baseline["ndcg_at_10"])


def test_a_random_policy_has_its_spread_over_seeds(bench):
    out, metrics = bench
    ndcg = (pl.col("rank") <= 10) / (pl.col("rank") + 1).log(2)
    by_seed = read_ranks(out).filter(policy=PAPERS).group_by("seed").agg(ndcg.mean())
    spread = metrics["policies"][0]["sd"]["ndcg_at_10"]
    assert 0 < spread == pytest.approx(by_seed["rank"].std())
    assert pl.read_csv(out / "results.csv")["ndcg_at_10_sd"][0] == spread


def test_the_latex_table_marks_the_best_and_the_significant(bench):
    out, metrics = bench
    text, rows = (out / "results.tex").read_text(), metrics["policies"]
    header, *lines = (line.split(" & ") for line in text.splitlines() if " & " in line)
    cells = [line[header.index("N@10")] for line in lines]
    best = np.argmax([row["ndcg_at_10"] for row in rows])
    assert [r"\textbf" in cell for cell in cells] == [n == best for n in range(4)]
    for cell, gain in zip(cells, (row["gain"]["ndcg_at_10"] for row in rows), strict=True):
        assert ("*" in cell, "dagger" in cell) == (gain["low"] > 0, gain["high"] < 0)
    assert "dagger" in cells[3] and r"$\pm$" in cells[0] and r"worse than tmask\_r" in text


def test_compare_finds_rows_without_importing_their_module(bench, monkeypatch):
    runs = [bench[0]] * 2
    monkeypatch.setitem(sys.modules, "tests.commands.own_operators", None)
    monkeypatch.delattr("tests.commands.own_operators")
    [found] = tta4sr.compare(runs, tta=["tmask_r:m=10", f"{OWN}: keep=50.0"])
    assert found["policy"] == f"{OWN}:keep=50"
    with pytest.raises(InputError, match="more than one row"):
        tta4sr.compare(runs, tta=OWN)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("def f(batch):\n    return g(batch)\ndef g(batch):\n    batch.items.view(-2)", "line 6"),
        ("def f(batch): ...\nmissing", "line 4); correct the module"),
    ],
)
def test_an_exception_in_own_code_has_its_file_and_line(shop, tmp_path, monkeypatch, body, cause):
    (tmp_path / "broken_lab.py").write_text(f"from tta4sr import operator\n@operator\n{body}")
    monkeypatch.syspath_prepend(tmp_path)
    sys.modules.pop("broken_lab", None)
    given = {"dataset": shop.dataset, "model": shop.model, "out": tmp_path / "run", "actors": 0}
    with pytest.raises(InputError, match=re.escape(f"(broken_lab.py, {cause}")):
        tta4sr.evaluate(**given, tta="broken_lab.f")
