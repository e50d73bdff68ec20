"""The checks for CUDA and the benchmarks, on generated data of Beauty's size, into one file.

    python -m benchmarks.gpu --out gpu.json [--device cpu] [--users 2000]

It needs only torch 2.11 or later, NumPy, PyArrow and safetensors. The file is rewritten after each
step, so a run that is stopped leaves what it found. The exit status is 1 if a step failed.
"""

import argparse
import json
import os
import platform
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

os.environ["TORCH_DISABLE_NATIVE_JIT"] = "1"  # as on a worker. torch reads it as it is imported

import numpy as np
import torch

from tests import generated, plain
from tests.inference import device_checks
from tta4sr.backbones import BACKBONES
from tta4sr.backbones.card import ModelCard
from tta4sr.core import environment
from tta4sr.core.durations import DAY
from tta4sr.core.kinds import kind_codes
from tta4sr.core.plugins import code_digest
from tta4sr.core.sequences import Log, Sequences, seconds_before
from tta4sr.data.protocol import Requests
from tta4sr.data.schedule import Schedule
from tta4sr.inference.engine import Engine
from tta4sr.parts.evidence.index import Index
from tta4sr.policy.text import Policy
from tta4sr.training.adaptation import Adapter
from tta4sr.training.job import Adaptation, Recipe
from tta4sr.training.loop import Trainer

USERS, ITEMS = 22_363, 12_101
CPU_USERS = 1024  # with all users, a CPU would not finish in ten minutes
SIGMA, VIEWS = 0.5, 10
TMASK = Policy.parse(f"tmask_r:sigma={SIGMA},m={VIEWS}")
BLEND = Policy.parse(f"{TMASK}+singles+forward+backward+similar+cosine+prior+{generated.EVIDENCE}")
ADAPTED = Policy.parse("adapt:scope=all")
IN_CONTEXT = Policy.parse(
    "none:kind=a+popularity+popularity:fade=3d+cooccurrence:fade=3d+transitions:kind=b"
    "+repeat:by=place,fade=30d+text+text:decay=2"
)
DAYS, REFRESHES = 100, 10  # of the log, and at its end
TURNS = 3

Figures = dict[str, Any]


@dataclass
class Bench:
    device: str
    users: int
    items: int

    @cached_property
    def cases(self) -> Requests:
        return generated.cases(self.users, self.items)

    @cached_property
    def log(self) -> Log:
        """The histories, with their events at random times."""
        histories = self.cases.histories
        times = np.random.default_rng(0).integers(DAYS * DAY, size=len(histories.values))
        users, items = generated.catalogue(self.users).ids, generated.catalogue(self.items).ids
        return Log(users, items, histories, times[np.lexsort((times, histories.owners))])

    def tmask_r(self, name: str) -> Figures:
        """The plain pass is cut in pieces, which take turns with whole passes of the engine."""
        engine = self._engine(name)
        lists, targets = self.cases.histories.to_lists(), self.cases.targets.tolist()

        def plain_pass(rows: slice) -> None:
            plain.tmask_r_ranks(engine.model.backbone, lists[rows], targets[rows], SIGMA, VIEWS)

        first = self._pass_seconds(engine, TMASK)
        plain_pass(slice(plain.BATCH))  # warms up
        step = plain.BATCH * -(-self.users // (plain.BATCH * TURNS))
        fast, slow = [], 0.0
        for turn in range(TURNS):
            fast.append(self._pass_seconds(engine, TMASK))
            slow += self._seconds(partial(plain_pass, slice(turn * step, (turn + 1) * step)))
        seconds = median(fast)
        figures = {"first_seconds": first, "seconds": seconds, "plain_seconds": slow}
        return figures | {"speed_up": slow / seconds}

    def bfloat16(self) -> Figures:
        return self._passes(self._engine("sasrec").in_bfloat16(), TMASK)

    def blend(self) -> Figures:
        """Its first pass also asks the model about each item alone."""
        index = generated.index(self.cases.histories, self.items)
        return self._passes(self._engine("sasrec", index), BLEND)

    def in_context(self) -> Figures:
        """The parts that read times and kinds, and votes as wide as those of `text`."""
        histories, index = self.cases.histories, generated.index(self.cases.histories, self.items)
        text = {name: np.tile(table, 2) for name, table in index.tables["cooccurrence"].items()}
        index.tables.update(text=text, repeat={})
        kinds = kind_codes("ab")[np.arange(len(histories.values)) % 2]
        seconds = seconds_before(DAYS * DAY, self.log.times)
        histories = histories.with_columns(times=seconds, kinds=kinds)
        return self._passes(self._engine("sasrec", index), IN_CONTEXT, histories)

    def adapt(self) -> Figures:
        """Daily refreshes, the first of them over the whole past, and a pass of the copy."""
        schedule = Schedule((DAYS - REFRESHES) * DAY, DAY, DAY)
        asked, engine = Adaptation("all", 0, schedule, DAYS * DAY), self._engine("sasrec")
        with TemporaryDirectory() as folder:
            generated.model("sasrec", self.items).save(folder, {})
            adapter = Adapter(ModelCard.open(folder), self.log, asked, self.device)
            seconds = self._seconds(partial(adapter.write, f"{folder}/copy"))
        engine.put_copy(asked.scope, adapter.copy)
        return {"adapting_seconds": seconds, "steps": adapter.steps} | self._passes(engine, ADAPTED)

    def training_epoch(self) -> Figures:
        """`tta4sr train` with its defaults, validation included."""
        catalogue, cases = generated.catalogue(self.items), self.cases
        trainer = Trainer(Recipe(), catalogue, cases.histories, cases, self.device)
        return {key: self._seconds(trainer.run_epoch) for key in ("first_seconds", "seconds")}

    def _engine(self, name: str, index: Index | None = None) -> Engine:
        model = generated.model(name, self.items)
        return Engine(replace(model, backbone=model.backbone.to(self.device)), index=index)

    def _passes(self, engine: Engine, policy: Policy, given: Sequences | None = None) -> Figures:
        first, *later = (self._pass_seconds(engine, policy, given) for _ in range(1 + TURNS))
        return {"first_seconds": first, "seconds": median(later)}

    def _pass_seconds(
        self, engine: Engine, policy: Policy, given: Sequences | None = None
    ) -> float:
        histories, targets = given or self.cases.histories, self.cases.targets
        return self._seconds(partial(engine.ranks, histories, targets, policy))

    def _seconds(self, work: Callable[[], object]) -> float:
        wait = torch.get_device_module(self.device).synchronize
        wait()
        started = perf_counter()
        work()
        wait()
        return perf_counter() - started


def steps(bench: Bench) -> Iterator[tuple[str, str, Callable[[], Figures | None]]]:
    """Each one's section of the results, its name and its work."""
    for name, check in device_checks.ALL.items():
        if bench.device == "cuda" or name not in device_checks.ONLY_FOR_CUDA:
            yield "checks", name, partial(check, bench.device)
    for name in BACKBONES:
        yield "benchmarks", f"tmask_r-{name}", partial(bench.tmask_r, name)
    yield "benchmarks", "tmask_r-sasrec-bf16", bench.bfloat16
    yield "benchmarks", "blend-sasrec", bench.blend
    yield "benchmarks", "in_context-sasrec", bench.in_context
    yield "benchmarks", "adapt-sasrec", bench.adapt
    yield "benchmarks", "training_epoch-sasrec", bench.training_epoch


def describe(bench: Bench) -> Figures:
    return {
        "device": bench.device,
        "hardware": torch.cuda.get_device_name() if bench.device == "cuda" else platform.machine(),
        "threads": torch.get_num_threads(),
        "versions": {"python": platform.python_version(), "torch": torch.__version__}
        | {name: version(name) for name in ("numpy", "pyarrow", "safetensors")},
        "code": code_digest(),
        "users": bench.users,
        "items": bench.items,
        "policies": {"tmask_r": str(TMASK), "blend": str(BLEND), "in_context": str(IN_CONTEXT)},
    }


def run(bench: Bench, out: Path) -> list[str]:
    """Returns the names of the steps that failed."""
    started = perf_counter()
    failed: list[str] = []
    results = describe(bench) | {"finished": False, "failed": failed}
    for section, name, work in steps(bench):
        try:
            figures = {key: round(value, 5) for key, value in (work() or {}).items()}
            outcome = {"passed": True} | figures
        except Exception:
            outcome = {"passed": False, "error": traceback.format_exc()}
            failed.append(name)
        print(f"{name}: {outcome.get('error') or figures or 'passed'}", flush=True)
        results.setdefault(section, {})[name] = outcome
        results["seconds"] = round(perf_counter() - started, 1)
        out.write_text(json.dumps(results, indent=2))
    out.write_text(json.dumps(results | {"finished": True}, indent=2))
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the results, as JSON")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--users", type=int, help=f"default: {USERS}, or {CPU_USERS} on the CPU")
    parser.add_argument("--items", type=int, default=ITEMS)
    given = parser.parse_args()
    if given.device == "cuda" and (obstacle := environment.cuda_obstacle()):
        parser.error(f"{obstacle}; give --device cpu to run without one")
    users = given.users or (USERS if given.device == "cuda" else CPU_USERS)
    given.out.parent.mkdir(parents=True, exist_ok=True)
    if failed := run(Bench(given.device, users, given.items), given.out):
        sys.exit(f"{len(failed)} step(s) failed: {', '.join(failed)}; see {given.out}")
    print(f"Wrote {given.out}")


if __name__ == "__main__":
    main()
