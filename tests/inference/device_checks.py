"""What must hold on a GPU. Each check takes a device's name, and raises if it fails.

pytest and `benchmarks.gpu` both run them, so they need only torch, NumPy, PyArrow and safetensors.
"""

import copy
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import product
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tests import generated, plain
from tests.inference import stand_in_gpu
from tta4sr.backbones import BACKBONES, IMPORT_ONLY
from tta4sr.backbones.card import Interface, ModelCard
from tta4sr.backbones.model import Model
from tta4sr.backbones.opaque import Opaque, TorchNetwork
from tta4sr.core.durations import DAY
from tta4sr.core.environment import without_cudnn
from tta4sr.core.kinds import kind_codes
from tta4sr.core.sequences import PAD, Log, Sequences
from tta4sr.data.schedule import Schedule
from tta4sr.inference.budget import Budget
from tta4sr.inference.engine import Engine
from tta4sr.inference.ranking import RequestLists
from tta4sr.parts.evidence.index import Index
from tta4sr.parts.registry import MODEL_TABLES, OPERATORS
from tta4sr.policy.rules import CandidateMask
from tta4sr.policy.text import Policy
from tta4sr.training.adaptation import Adapter
from tta4sr.training.job import Adaptation, LossName, Recipe
from tta4sr.training.loop import Trainer

Check = Callable[[str], None]

ITEMS = 40
SMALL_GPU = replace(Budget.for_memory(2**30), tile_users=16, tile_items=25)
TMASK = Policy.parse("tmask_r")


def model_of(name: str) -> Model:
    """Weights large enough that every stage moves the scores."""
    model = generated.model(name, ITEMS, width=16, window=24, depth=2)
    for weight in model.backbone.parameters():
        weight += torch.randn_like(weight) * 0.2
    return model


def users(
    lengths: tuple[int, ...] = (1, 2, 3, 5, 8, 30), each: int = 4
) -> tuple[Sequences, np.ndarray]:
    random = np.random.default_rng(0)
    items = random.integers(ITEMS, size=sum(lengths) * each)
    histories = Sequences.from_lengths(items, lengths * each)
    return histories, random.integers(ITEMS, size=len(histories))


def moved(model: Model, device: str) -> tuple[Model, Any]:
    """A copy on the device, and the context in which it works."""
    backbone = copy.deepcopy(model.backbone)
    if device == "stand-in":
        return replace(model, backbone=stand_in_gpu.move(backbone)), stand_in_gpu.StandInGpu()
    return replace(model, backbone=backbone.to(device)), nullcontext()


def assert_same_as_cpu(
    model: Model, device: str, texts: Iterable[str], index: Index | None = None
) -> None:
    histories, targets = users()
    places = np.arange(len(histories.values))
    seconds = (histories.offsets[1:][histories.owners] - places).astype(np.float32) ** 2 * 100
    histories = histories.with_columns(times=seconds, kinds=kind_codes("ab")[places % 2])
    there, mode = moved(model, device)
    for policy in map(Policy.parse, texts):
        with mode:
            engine = Engine(there, SMALL_GPU, index)
            ranks, top = engine.ranks(histories, targets, policy), engine.top(histories, 3, policy)
        here = Engine(model, index=index)
        assert np.mean(ranks == here.ranks(histories, targets, policy)) > 0.9, policy
        np.testing.assert_allclose(top[1], here.top(histories, 3, policy)[1], atol=5e-3)


def backbone_gives_the_cpus_results(name: str, device: str) -> None:
    assert_same_as_cpu(model_of(name), device, ["tmask_r:m=3"])


def every_operator_gives_the_cpus_results(device: str) -> None:
    frozen = [name for name in OPERATORS if name != "adapt"]  # which has a check of its own
    texts = [*frozen, *MODEL_TABLES, "cosine:whiten=1", "mask:m=2,average=probabilities"]
    assert_same_as_cpu(model_of("sasrec"), device, texts)


def evidence_gives_the_cpus_results(device: str) -> None:
    index = generated.index(users()[0], ITEMS)
    index.tables["repeat"] = {}
    in_context = "none:kind=a+popularity:fade=1h+cooccurrence:fade=10m,kind=b+repeat:by=count"
    assert_same_as_cpu(
        model_of("sasrec"), device, [f"none+{generated.EVIDENCE}", in_context], index
    )


def a_requests_lists_narrow_its_candidates(device: str) -> None:
    model, (histories, _) = model_of("sasrec"), users()
    best, (there, mode) = Engine(model).top(histories, 3)[0], moved(model, device)
    denied, allowed = (Sequences.from_lists(some.tolist()) for some in (best[:, :1], best))
    for is_limited in np.zeros(len(best), bool), np.arange(len(best)) % 2 == 0:
        with mode:
            policy = Engine(there, SMALL_GPU).bind(Policy.parse("none"))
            found = policy.top(histories, 3, RequestLists(denied, allowed, is_limited))[0]
        assert (found[:, :2] == best[:, 1:]).all() and ((found[:, 2] == PAD) == is_limited).all()


def attention_takes_more_rows_than_one_kernel_call(device: str) -> None:
    """CUDA's kernel for bfloat16 takes 65,535."""
    model, (histories, _) = model_of("sasrec"), users((5,), 66_000)
    exact = Engine(model).top(histories, 1)[1]
    there, mode = moved(model, device)
    with mode:
        engine = Engine(there, Budget(users=2**17, events=2**24, tokens=2**19, tile_users=2**14))
        found = (engine.in_bfloat16() if device == "cuda" else engine).top(histories, 1)[1]
    np.testing.assert_allclose(found, exact, atol=0.1 * np.abs(exact).max())


def backbone_gives_the_plain_scores(name: str, device: str) -> None:
    model, (histories, _) = moved(model_of(name), device)[0], users()
    found = Engine(model).top(histories, 3, rules=CandidateMask(keep_seen=True))[1]
    with torch.inference_mode(), without_cudnn():
        scores = plain.scores(model.backbone, [[history] for history in histories.to_lists()])
    np.testing.assert_allclose(found, scores.topk(3).values.cpu().numpy(), atol=1e-3)


def bfloat16_moves_scores_only_a_little(name: str, device: str) -> None:
    engine = Engine(moved(model_of(name), device)[0])
    policy, (histories, _) = Policy.parse("tnoise:m=2+mask:m=2"), users()
    exact, rounded = (e.top(histories, 3, policy)[1] for e in (engine, engine.in_bfloat16()))
    assert 0 < np.abs(exact - rounded).max() < 0.05 * np.abs(exact).max()


def no_target_outranks_itself(device: str) -> None:
    """Its tile may be computed twice, and a GPU sums votes in no fixed order."""
    (histories, _), policy = users((30,), 2000), generated.EVIDENCE
    model, index = moved(model_of("sasrec"), device)[0], generated.index(histories, ITEMS)
    engine = Engine(model, SMALL_GPU, index)
    best = engine.top(histories, 1, policy)[0][:, 0]
    ranks = engine.ranks(histories, best, policy)
    assert ranks.min() == 1 and np.mean(ranks == 1) > 0.99


def a_second_run_gives_the_same_scores(device: str) -> None:
    histories, policy = users((30,), 2000)[0], Policy.parse(f"tmask_r+forward+{generated.EVIDENCE}")
    model, index = moved(model_of("sasrec"), device)[0], generated.index(histories, ITEMS)
    first, second = (Engine(model, index=index).top(histories, ITEMS, policy) for _ in range(2))
    np.testing.assert_equal(first, second)


def items_with_equal_evidence_tie(device: str) -> None:
    """Item n stands n + 1 times in the history."""
    history = Sequences.from_lists([np.arange(12).repeat(np.arange(1, 13)).tolist()])
    policy = Policy.parse("repeat:by=seen")
    engine = Engine(moved(model_of("sasrec"), device)[0])
    engine.tables.put(str(policy.sources[0]), {})
    scores = engine.top(history, 12, policy, rules=CandidateMask(keep_seen=True))[1]
    assert scores.tolist() == [[1] * 12]


def ties_are_listed_in_the_items_order(device: str) -> None:
    """Popularity has few distinct scores, so most lists end within a tie."""
    histories, policy = generated.cases(300, 3000).histories, Policy.parse("popularity")
    model = moved(generated.model("sasrec", 3000), device)[0]
    engine = Engine(model, index=generated.index(histories, 3000))
    by_score = np.argsort(-np.bincount(histories.values, minlength=3000), kind="stable")
    for rows, k in product([[0], range(300)], [10, 100, 1000]):
        some = histories.take(np.array(rows))
        found = engine.top(some, k, policy, rules=CandidateMask(keep_seen=True))[0]
        assert (found == by_score[:k]).all()


class _Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.gru = nn.Embedding(ITEMS, 64), nn.GRU(64, 64, batch_first=True)
        self.mix = nn.Conv1d(64, 64, 3, padding=1)

    def forward(self, histories: Tensor) -> Tensor:
        states = self.gru(self.mix(self.embed(histories).mT).mT)[0]
        return states[:, -1] @ self.embed.weight.T


def an_opaque_model_gives_the_cpus_scores(device: str) -> None:
    """cuDNN's default rounding would move them by about 1e-3."""
    model = model_of("sasrec")
    network, interface = TorchNetwork(_Recurrent()), Interface(24, "none", [])
    model = replace(model, backbone=Opaque(network, interface, ITEMS))
    histories = users((24,), 500)[0]
    for policy in map(Policy.parse, ["none", "substitute", "forward"]):
        here, there = (
            Engine(m).top(histories, 3, policy) for m in (model, moved(model, device)[0])
        )
        np.testing.assert_allclose(there[1], here[1], atol=5e-5)


def training_lowers_the_loss(name: str, loss: LossName, device: str) -> None:
    trainer = _trainer(Recipe(name, loss=loss, augment="cmrsi"), device)
    trainer.run_epoch()
    trainer.run_epoch()
    assert trainer.curve[1].loss < trainer.curve[0].loss


def training_resumes_from_a_checkpoint(device: str) -> None:
    first, second = (_trainer(Recipe(augment="cl4srec"), device) for _ in range(2))
    first.run_epoch()
    with TemporaryDirectory() as folder:
        first.save(file := f"{folder}/checkpoint")
        second.restore(file)
    first.run_epoch()
    second.run_epoch()
    np.testing.assert_allclose(second.curve[1].loss, first.curve[1].loss, rtol=1e-3)


def adaptation_gives_the_cpus_copy(name: str, device: str) -> None:
    model, (histories, _) = model_of(name), users((6,), 40)
    times = np.tile(np.arange(6), 40) * DAY
    log = Log(generated.catalogue(40).ids, model.catalogue.ids, histories, times)
    asked, tables = Adaptation("all", 0, Schedule(3 * DAY, DAY, DAY), 6 * DAY), []
    with TemporaryDirectory() as folder:
        model.save(folder, {})
        for place in "cpu", device:
            adapter = Adapter(ModelCard.open(folder), log, asked, place)
            adapter.write(f"{folder}/copy")
            tables.append(adapter.copy.table.cpu())
    moved_by = (tables[0] - model.backbone.item_table()).norm()
    assert (tables[1] - tables[0]).norm() < 0.1 * moved_by


def _trainer(recipe: Recipe, device: str) -> Trainer:
    cases = generated.cases(200, 200)
    recipe = replace(recipe, sizes={"width": 16, "depth": 1, "window": 12}, batch_size=64)
    return Trainer(recipe, generated.catalogue(200), cases.histories, cases, device)


def a_real_shortage_of_memory_is_survived(device: str) -> None:
    engine = Engine(moved(model_of("sasrec"), device)[0])
    histories, targets = users((24,), 20_000)
    expected, before = engine.ranks(histories, targets, TMASK), engine.budget
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 2**27  # cuBLAS keeps its workspaces
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        assert np.mean(engine.ranks(histories, targets, TMASK) == expected) > 0.995
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert engine.budget.tokens < before.tokens


def _named(check: Callable[..., None], *given: str) -> dict[str, Check]:
    return {"-".join([check.__name__, *given]): partial(check, *given)}


def _per_backbone(
    check: Callable[..., None], *given: str, names: Iterable[str] = BACKBONES
) -> dict[str, Check]:
    return {key: one for name in names for key, one in _named(check, name, *given).items()}


FOR_THE_STAND_IN = (
    _per_backbone(backbone_gives_the_cpus_results, names=BACKBONES | IMPORT_ONLY)
    | _named(every_operator_gives_the_cpus_results)
    | _named(evidence_gives_the_cpus_results)
    | _named(a_requests_lists_narrow_its_candidates)
    | _named(attention_takes_more_rows_than_one_kernel_call)
)
FOR_REAL_DEVICES = (
    _per_backbone(backbone_gives_the_plain_scores)
    | _per_backbone(bfloat16_moves_scores_only_a_little, names=BACKBONES | IMPORT_ONLY)
    | _named(no_target_outranks_itself)
    | _named(a_second_run_gives_the_same_scores)
    | _named(items_with_equal_evidence_tie)
    | _named(ties_are_listed_in_the_items_order)
    | _named(an_opaque_model_gives_the_cpus_scores)
    | _per_backbone(training_lowers_the_loss, "ce")
    | _per_backbone(training_lowers_the_loss, "sampled")
    | _per_backbone(training_lowers_the_loss, "bce")
    | _per_backbone(adaptation_gives_the_cpus_copy)
    | _named(training_resumes_from_a_checkpoint)
)
ONLY_FOR_CUDA = _named(a_real_shortage_of_memory_is_survived)
ALL = FOR_THE_STAND_IN | FOR_REAL_DEVICES | ONLY_FOR_CUDA
