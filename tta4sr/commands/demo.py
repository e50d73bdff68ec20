"""`tta4sr demo`."""

from typing import Annotated

from pydantic import Field

from tta4sr import storage
from tta4sr.commands import console, synthetic
from tta4sr.commands.arguments import Location, command
from tta4sr.commands.prepare import prepare
from tta4sr.commands.sweep import sweep
from tta4sr.commands.train import train


@command
def demo(
    *,
    out: Annotated[Location, Field(description="The folder for all that it makes.")] = "runs/demo",
) -> None:
    """Prepare, train, sweep and evaluate on a small synthetic log. It needs no data."""
    out = storage.resolve_output(out)
    names = "synthetic.csv", "synthetic-dataset", "synthetic-sasrec", "sweep"
    log, dataset, model, run = (storage.join(out, name) for name in names)
    console.say("1/3 Preparing a synthetic log. Its figures say nothing about real data.")
    synthetic.write_log(log)
    prepare(log, out=dataset)

    from tta4sr.cluster import session, training, tuning  # noqa: F401  (so their logs are caught)

    with session.connected(storage.join(out, "logs")):
        console.say("\n2/3 Training a small SASRec on Ray Train.")
        train(dataset=dataset, out=model, width=32, epochs=8, threads=1)
        console.say("\n3/3 Sweeping on Ray Tune, then testing on Ray Data.")
        sweep(dataset=dataset, model=model, out=run, space="quick")
