"""Checkpoints of pmixer/SASRec.pytorch, whose versions all name their tensors alike."""

import json
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import get_args

import pytest
import torch
from torch.nn import functional as F

from tests.backbones.conftest import ITEMS, dataset_of, walks
from tests.backbones.pmixer import Padded
from tta4sr import InputError, Recommender, import_model
from tta4sr.backbones.card import Variant

VARIANTS = get_args(Variant)
NAME = "SASRec.epoch=20.lr=0.001.layer=2.head=2.hidden=12.maxlen=8.pth"
HISTORIES = [row[: 1 + n % 10].tolist() for n, row in enumerate(walks(20, 10, seed=5) + 1)]


@cache
def trained(variant):
    torch.manual_seed(0)
    module = Padded(ITEMS, variant, heads=2)
    optimizer = torch.optim.Adam(module.parameters(), 0.02)
    for step in range(80):
        rows = torch.from_numpy(walks(ITEMS, 2 + step % 8, step)) + 1
        optimizer.zero_grad()
        F.cross_entropy(module(rows[:, :-1]), rows[:, -1]).backward()
        optimizer.step()
    return module.eval().requires_grad_(False)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return dataset_of(walks(120, 8) + 1, tmp_path_factory.mktemp("shop") / "data")


@pytest.fixture
def run(shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(module, name=NAME, dataset=shop, **options):
        torch.save(module.state_dict(), name)
        return import_model(name, dataset=dataset, out="model", **options)["config"]

    return run


@pytest.fixture
def tiny(tmp_path):
    """Too small to tell the versions apart."""
    return dataset_of([[1, 2, 3, 4, 5], [36, 37, 38, 39, 40]], tmp_path / "tiny")


def assert_same_scores(module):
    lists = Recommender.load("model").recommend(HISTORIES, ITEMS)
    for history, found in zip(HISTORIES, lists, strict=True):
        expected = module(torch.tensor([history[-module.window :]]))[0, list(map(int, found.items))]
        assert len(expected) == ITEMS - len(set(history))
        torch.testing.assert_close(torch.tensor(found.scores), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("heads", "depth"), [(1, 1), (3, 3)])
def test_scores_are_those_of_a_padded_pass(run, variant, heads, depth):
    module = Padded(ITEMS, variant, heads, depth=depth).eval().requires_grad_(False)
    for weight in module.parameters():  # so that every bias and the padding's rows count
        weight += torch.randn_like(weight) * 0.3
    run(module, "model.pth", variant=variant, heads=heads, force=True)
    assert_same_scores(module)


@pytest.mark.parametrize("variant", ["zeroed", "pre-norm"])
def test_the_version_is_found_from_the_data(run, variant, capsys):
    assert run(trained(variant))["variant"] == variant
    assert f"--variant {variant} --heads 2" in capsys.readouterr().out
    assert_same_scores(trained(variant))


@pytest.mark.parametrize("variant", ["query-norm", "post-norm"])
def test_versions_that_rank_alike_are_not_guessed(run, variant):
    with pytest.raises(InputError, match=f"does not show .*--variant {variant} --heads 2"):
        run(trained(variant))
    run(trained(variant), variant=variant)
    assert_same_scores(trained(variant))


def test_a_later_version_is_found_though_its_padding_rows_are_not_zero(run):
    module = Padded(ITEMS, "pre-norm", heads=2).eval().requires_grad_(False)
    module.load_state_dict(trained("pre-norm").state_dict())
    module.pos_emb.weight[0] += 0.01
    run(module, "model.pth", heads=2)
    assert_same_scores(module)


def write_args(variant, **changes):
    flags = {"hidden_units": 12, "lr": 0.001, "maxlen": 8, "num_blocks": 2, "num_heads": 2}
    flags |= {"norm_first": variant == "pre-norm"} if variant in VARIANTS[2:] else {}
    Path("args.txt").write_text("\n".join(f"{k},{v}" for k, v in (flags | changes).items()))


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_training_scripts_own_record_settles_it(run, tiny, variant):
    write_args(variant)
    config = run(trained(variant), "model.pth", tiny)
    assert (config["variant"], config["heads"], config["window"]) == (variant, 2, 8)


@pytest.mark.parametrize("other", [{"hidden_units": 50}, {"maxlen": 200}, {"num_heads": 1}, {}])
def test_the_record_of_another_run_is_ignored(run, other):
    write_args("post-norm", **other)
    assert run(trained("pre-norm"))["variant"] == "pre-norm"


def test_what_nothing_tells_is_asked(run, tiny):
    with pytest.raises(InputError, match=r"does not show .* --heads 2, or with .*--variant as it"):
        run(trained("post-norm"), dataset=tiny)
    with pytest.raises(InputError, match=r"does not show .*give --heads"):
        run(trained("zeroed"), "model.pth", tiny)
    assert not Path("model").exists()
    assert run(trained("zeroed"), dataset=tiny)["variant"] == "zeroed"


def test_padding_rows_that_are_not_zero_do_not_settle_the_version(run, tiny):
    module = deepcopy(trained("query-norm"))
    module.pos_emb.weight[0] += 0.01
    with pytest.raises(InputError, match="does not show"):
        run(module, "model.pth", tiny, heads=2)


def test_the_original_systems_lists_settle_it(run):
    module = trained("post-norm")
    tops = [module(torch.tensor([one[-8:]]))[0, 1:].topk(10).indices + 1 for one in HISTORIES]
    lists = [{"history": a, "top": b.tolist()} for a, b in zip(HISTORIES, tops, strict=True)]
    Path("top.jsonl").write_text("\n".join(map(json.dumps, lists)))
    few = dataset_of(
        [list(range(1, ITEMS + 1))[start:][:4] for start in range(0, 40, 4)], Path("d")
    )
    config = run(module, "model.pth", few, verify="top.jsonl")
    assert (config["variant"], config["heads"]) == ("post-norm", 2)


def test_other_ids_are_named_before_the_version(run, tmp_path):
    shuffled = dataset_of(torch.randperm(ITEMS).numpy()[walks(120, 8)] + 1, tmp_path / "shuffled")
    with pytest.raises(InputError, match="do not fit"):
        run(trained("post-norm"), "model.pth", shuffled)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heads": 5}, "5 heads do not divide"),
        ({"window": 20}, "--window 20 does not apply"),
        ({"variant": "zeroed"}, "9 positions for a maxlen of 8"),
    ],
)
def test_a_flag_that_cannot_be_right_is_refused(run, options, message):
    with pytest.raises(InputError, match=message):
        run(trained("pre-norm"), **options)


def test_a_model_with_more_layers_is_refused(run):
    module = Padded(ITEMS, "zeroed")
    module.user_emb = torch.nn.Embedding(3, 12)
    with pytest.raises(InputError, match=r"does not use: user_emb\.weight"):
        run(module)
