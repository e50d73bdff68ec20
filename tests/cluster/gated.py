"""An evaluation that moves only as far as a test lets it. As a script it is `tta4sr`."""

import os
import time
from contextlib import suppress
from pathlib import Path

from tta4sr import Views, operator
from tta4sr.evaluation.shards import Shard

SHARDS = 10


@operator
def gate(batch):
    """Each call waits for a ticket, or for the gate to open, and says who waits."""
    folder = Path(os.environ["TEST_GATE"])
    is_trial = len(batch.keys.unique()) == 1  # on copies of one history, before the real call
    while not (is_trial or (folder / "open").exists()):
        (folder / f"{os.getpid()}.pid").touch()
        with suppress(FileNotFoundError):
            (folder / "ticket").unlink()
            break
        time.sleep(0.05)
    return Views(batch.items[..., -3:])


def plan_shards(users, *_, **__):
    """Many shards out of little work."""
    return [Shard(n, users * n // SHARDS, users * (n + 1) // SHARDS) for n in range(SHARDS)]


if __name__ == "__main__":
    from tta4sr.cli import main
    from tta4sr.workflows import ranking_run

    ranking_run.plan_shards = plan_shards
    main()
