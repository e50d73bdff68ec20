"""`tta4sr log-model`."""

import tempfile
from typing import Annotated

from pydantic import Field

from tta4sr import storage
from tta4sr.backbones import card as model_folder
from tta4sr.commands import console, named
from tta4sr.commands.arguments import Location, ModelArgument, command
from tta4sr.commands.rule_arguments import Force
from tta4sr.errors import InputError
from tta4sr.inference.stored_policy import StoredPolicy


@command
def log_model(
    *,
    model: ModelArgument,
    policy: Annotated[
        Location | None, Field(description="A sweep's policy.json, or policy text. Default: none.")
    ] = None,
    register_as: Annotated[
        str | None, Field(description="Also register it under this name.")
    ] = None,
    force: Force = False,
) -> str:
    """Log a model with its policy as an MLflow pyfunc model, which `mlflow models serve` serves."""
    card = named.open_model(model)
    stored = StoredPolicy.find(policy, card, force)

    from tta4sr.tracking import Tracker

    tracker = Tracker()
    params = {"policy": str(stored.policy), "model_fingerprint": card.fingerprint}
    run = tracker.start(f"serve {storage.name(card.location)}", params, {"tta4sr.kind": "model"})
    with tempfile.TemporaryDirectory() as scratch:
        bundle = storage.join(scratch, "bundle")
        for file in model_folder.FORMAT.manifest, model_folder.WEIGHTS, model_folder.ITEMS:
            storage.copy(storage.join(card.location, file), storage.join(bundle, "model", file))
        stored.write(bundle)
        uri = tracker.log_model(run, bundle, register_as)
    tracker.finish(run)
    if not uri or tracker.error:
        raise InputError(tracker.summary())
    prefix = "" if tracker.server else f"MLFLOW_TRACKING_URI={tracker.uri} "
    console.say(f"Serve it: {prefix}mlflow models serve --env-manager local --model-uri {uri}")
    return uri
