"""`tta4sr import`: a checkpoint from another system becomes a MODEL."""

from typing import Annotated

from pydantic import Field

from tta4sr import limits, storage
from tta4sr.commands.arguments import DatasetArgument, Location, command
from tta4sr.commands.console import say
from tta4sr.errors import InputError


@command
def import_model(
    checkpoint: Annotated[Location, Field(description="A weights file, or a name of the paper's.")],
    *,
    dataset: DatasetArgument,
    out: Annotated[Location, Field(description="The MODEL folder to write.")],
    heads: Annotated[int, Field(ge=1, description="A SASRec's attention heads.")] = 2,
    window: Annotated[
        int | None,
        Field(ge=1, le=limits.HISTORY_LENGTH, description="A GRU4Rec's padded length, if not 50."),
    ] = None,
    force: Annotated[bool, Field(description="Import weights that fail the checks.")] = False,
) -> str:
    """Turn a trained model's checkpoint into a MODEL folder."""
    import numpy as np

    from tta4sr.backbones.card import FORMAT, Catalogue
    from tta4sr.commands.named import open_dataset
    from tta4sr.data import paper

    out = storage.resolve_output(out)
    storage.check_destination(out, FORMAT)
    source = storage.resolve_input(checkpoint)
    if not storage.exists(source):
        if not paper.is_weights(checkpoint):
            raise InputError(f"checkpoint {source} does not exist")
        source = str(paper.fetch(checkpoint))
    data = open_dataset(dataset)

    from tta4sr.backbones.adapters import numbered
    from tta4sr.backbones.adapters.weights import read_weights
    from tta4sr.backbones.model import Model

    name, config, backbone = numbered.convert(read_weights(source), data.item_ids, heads, window)
    counts = np.bincount(data.training().values, minlength=len(data.item_ids))
    model = Model(name, config, backbone, Catalogue(data.items["item_id"].combine_chunks(), counts))
    trained_on = {"source": storage.name(source), "dataset": None, "until": None}
    with storage.publishing(out, FORMAT) as staging:
        model.save(staging.folder, trained_on | {"options": data.manifest["options"]})
    say(f"Imported {name} with {len(counts):,} items to {out}")
    return out
