"""The files under configs/paper/."""

from dataclasses import asdict
from functools import cache
from pathlib import Path

import pytest

from tta4sr.backbones import BACKBONES
from tta4sr.config import read_yaml
from tta4sr.paper.configs import TABLES, Recipes, Table, config_file
from tta4sr.paper.tables import improved
from tta4sr.policy.text import Policy


@cache
def table(name):
    return Table(**read_yaml(config_file(name)))


def printed(name, dataset, backbone):
    rows = table(name).paper[dataset][backbone]
    return {row: dict(zip(table(name).columns, rows[row], strict=True)) for row in rows}


@pytest.mark.parametrize("name", TABLES)
def test_every_row_is_a_method_or_a_policy_and_owns_its_figures(name):
    spec, methods = table(name), read_yaml(config_file("methods"))
    assert all(row in methods or Policy.parse(row) for row in spec.rows)
    for dataset, backbones in spec.paper.items():
        for backbone in backbones:
            assert backbone in spec.backbones
            assert printed(name, dataset, backbone).keys() <= {*spec.rows, *spec.improvements}


@pytest.mark.parametrize("dataset", ["beauty", "sports"])
def test_the_improvement_rows_follow_from_the_papers_own_figures(dataset):
    rows = printed("table-5", dataset, "sasrec")
    for name, improvement in table("table-5").improvements.items():
        for metric, share in improved(improvement, rows).items():
            assert share == pytest.approx(rows[name][metric], abs=1e-4)


@pytest.mark.parametrize("dataset", ["beauty", "sports", "home", "yelp"])
@pytest.mark.parametrize("backbone", ["sasrec", "gru4rec"])
def test_the_papers_tables_agree_where_they_overlap(dataset, backbone):
    five, seven = (printed(name, dataset, backbone) for name in ("table-5", "table-7"))
    for row in five.keys() & seven.keys():
        assert five[row].items() <= seven[row].items()


@pytest.mark.parametrize("backbone", BACKBONES)
def test_the_full_recipes_are_those_under_configs_train(backbone):
    recipe = Recipes(**read_yaml(config_file("recipes-full"))).recipe("beauty", backbone, "none")
    given = read_yaml(str(Path(__file__).parents[2] / f"configs/train/paper-{backbone}.yaml"))
    assert all(type(asdict(recipe)[k])(text) == asdict(recipe)[k] for k, text in given.items())
