import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa

from tta4sr.backbones.catalogue import Catalogue
from tta4sr.core.environment import loopback_interface
from tta4sr.core.sequences import Sequences
from tta4sr.data.protocol import Requests
from tta4sr.training.job import Recipe
from tta4sr.training.loop import Trainer

ITEMS = 40
SMALL = {"width": 16, "window": 6, "depth": 1}
ROOT = Path(__file__).parents[2]


def random_rows(users, seed=0, longest=12):
    random = np.random.default_rng(seed)
    return [random.integers(ITEMS, size=random.integers(4, longest)).tolist() for _ in range(users)]


def planted_rows(users, seed=0):
    """Each item is followed by the one seven further on."""
    rows = random_rows(users, seed)
    return [[(row[0] + 7 * step) % ITEMS for step in range(len(row))] for row in rows]


def trainer_on(rows, **recipe):
    """Each row's last item is its validation target."""
    histories = Sequences.from_lists(row[:-1] for row in rows)
    targets = np.array([row[-1] for row in rows])
    cases = Requests(
        pa.array(map(str, range(len(rows)))),
        histories,
        Sequences.of_one(targets),
        np.zeros(len(targets), np.int64),
    )
    counts = np.bincount(histories.values, minlength=ITEMS)
    catalogue = Catalogue(pa.array(map(str, range(ITEMS))), counts)
    return Trainer(Recipe(**{"sizes": SMALL} | recipe), catalogue, histories, cases)


def dataset_of(rows, folder):
    from tta4sr import prepare

    log = folder.with_suffix(".txt")
    lines = (" ".join(str(n + 1) for n in [user, *row]) for user, row in enumerate(rows))
    log.write_text("\n".join(lines))
    prepare(log, out=folder, format="sequences", min_count=1)
    return str(folder)


def run_on_two_workers(function, folder):
    """Call a module-level `function(folder)` in two processes that share a Gloo group."""
    program = (
        "import sys, pathlib, torch\n"
        f"from {function.__module__} import {function.__name__} as work\n"
        "folder, rank = pathlib.Path(sys.argv[1]), int(sys.argv[2])\n"
        "meeting = (folder / 'meeting').as_uri()\n"
        "torch.distributed.init_process_group('gloo', meeting, rank=rank, world_size=2)\n"
        "work(folder)\n"
        "torch.distributed.destroy_process_group()\n"
    )
    variables = os.environ | {"GLOO_SOCKET_IFNAME": loopback_interface(), "OMP_NUM_THREADS": "1"}
    commands = [[sys.executable, "-c", program, folder, rank] for rank in "01"]
    group = [subprocess.Popen(command, cwd=ROOT, env=variables) for command in commands]
    try:
        assert [member.wait(240) for member in group] == [0, 0]
    finally:
        for member in group:
            member.kill()
