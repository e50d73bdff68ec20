"""The default sweep as a whole command on Ray: its time, its peak memory, and what it chooses.

    python -m benchmarks.sweep FOLDER against DATASET MODEL CHECKOUT [ITS_DATASET ITS_MODEL]
    python -m benchmarks.sweep FOLDER opaque DATASET GRU4REC [CHECKOUT]
    python -m benchmarks.sweep FOLDER growth

`against` also times another checkout, which may need files of its own format. `opaque` times a
GRU4Rec as it is, and its weights behind a forward pass, which a CHECKOUT gets for at most three
times as long as the first. `growth` uses generated logs and untrained weights.
"""

import argparse
import io
import json
import math
import os
import signal
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from time import perf_counter

import psutil

import tta4sr

HERE = Path(__file__).parents[1]


def timed_sweep(name, dataset, model, out, checkout=HERE, most_seconds=math.inf):
    """Prints its figures, and returns its seconds."""
    given = [f"--dataset={Path(dataset).resolve()}", f"--model={Path(model).resolve()}"]
    out.mkdir(parents=True)
    paths = {"PYTHONPATH": f"{Path(checkout).resolve()}{os.pathsep}{out.parent}"}
    started, busy, peak = perf_counter(), busy_seconds(), 0
    with (out / "output.log").open("w") as log:
        command = [sys.executable, "-m", "tta4sr", "sweep", *given, "--out=run"]
        process = psutil.Popen(command, cwd=out, env=os.environ | paths, stdout=log, stderr=log)
        while process.poll() is None and perf_counter() - started < most_seconds:
            with suppress(psutil.Error):
                every = [process, *process.children(recursive=True)]
                peak = max(peak, sum(one.memory_full_info().pss for one in every))
                process.wait(3)
    seconds, busy = perf_counter() - started, busy_seconds() - busy
    if process.poll() is None:
        process.send_signal(signal.SIGINT)
        process.wait()
        result = "unfinished"
    elif process.returncode:
        sys.exit(f"{name} failed: see {out / 'output.log'}")
    else:
        metrics = json.loads((out / "run/metrics.json").read_text())
        (chosen,) = (row for row in metrics["policies"] if "chosen" in row["roles"])
        result = f"test N@10 {chosen['ndcg_at_10']:.4f} on {metrics['counts']['requests']:,}"
    print(f"{name}: {seconds:.0f} s, {busy:.0f} core-s, {peak / 1e9:.1f} GB, {result}", flush=True)
    return seconds


def busy_seconds():
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def against(folder, dataset, model, checkout, *its_own):
    theirs = timed_sweep(checkout, *(its_own or (dataset, model)), folder / "theirs", checkout)
    ours = timed_sweep("This checkout", dataset, model, folder / "ours")
    print(f"{theirs / ours:.2f} times as fast")


FORWARD_ONLY = """from torch import nn

from tta4sr import ScoresOnly


class PaddedGRU(nn.Module, ScoresOnly):
    def __init__(self, items, width, hidden, depth):
        super().__init__()
        self.embedding = nn.Embedding(1 + items, width)
        self.gru = nn.GRU(width, hidden, depth, bias=False, batch_first=True)
        self.output = nn.Linear(hidden, width)

    def forward(self, histories):
        states, _ = self.gru(self.embedding(histories))
        return self.output(states[:, -1]) @ self.embedding.weight.T
"""


def opaque(folder, dataset, model, checkout=None):
    import torch  # not at the top, where it would count in large_log.py's memory

    from tta4sr.backbones.model import Model

    (folder / "forward_only.py").write_text(FORWARD_ONLY)
    sys.path.insert(0, str(folder))
    own = Model.load(str(Path(model).resolve()))
    weights = own.backbone.state_dict()
    pad = weights.get("pad", torch.zeros_like(weights["mask"]))
    weights["embedding.weight"] = torch.cat([pad[None], weights["table"]])
    kept = {name: x for name, x in weights.items() if name not in ("table", "mask", "pad")}
    torch.save(kept, file := folder / "forward-only.pt")
    arguments = [f"{name}={own.config[name]}" for name in ("items", "width", "hidden", "depth")]
    with redirect_stdout(io.StringIO()):
        tta4sr.import_model(
            file,
            backbone="forward_only:PaddedGRU",
            argument=arguments,
            item_ids=["[PAD]", *own.catalogue.ids.to_pylist()],
            dataset=dataset,
            targets_unseen=True,
            out=(closed := folder / "forward-only"),
        )
    built_in = timed_sweep("Built in", dataset, model, folder / "built-in")
    forward_only = timed_sweep("Forward only", dataset, closed, folder / "ours")
    print(f"{forward_only / built_in:.2f} times as long")
    if checkout:
        timed_sweep(checkout, dataset, closed, folder / "theirs", checkout, 3 * built_in)


def growth(folder, events=100_000, items=10_000):
    from benchmarks.replay import write_dataset
    from benchmarks.scale import write_model

    def timed(events, items):
        (own := folder / f"{events}-{items}").mkdir()
        with redirect_stdout(io.StringIO()):
            write_dataset(own / "data", events, items)
            write_model(own / "model", items)
        name = f"{events:,} events and {items:,} items"
        return timed_sweep(name, own / "data", own / "model", own / "sweep")

    small, longer = timed(events, items), timed(10 * events, items)
    wider = timed(10 * events, 10 * items)
    print(f"Ten times the events: {longer / small:.2f}x. Then the items too: {wider / longer:.2f}x")


if __name__ == "__main__":
    runs = {"against": against, "opaque": opaque, "growth": growth}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda given: Path(given).resolve())
    parser.add_argument("what", choices=runs)
    parser.add_argument("inputs", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True)
    runs[arguments.what](arguments.folder, *arguments.inputs)
