"""Puts finished runs and models into MLflow, and tells the user how that went."""

import shlex
import tempfile
from dataclasses import replace

from tta4sr import storage
from tta4sr.backbones.card import FORMAT, ITEMS, ModelCard
from tta4sr.errors import InputError
from tta4sr.inference.candidates import Candidates
from tta4sr.ingest.options import LogOptions
from tta4sr.options.serving import LogModelOptions, RecordOptions
from tta4sr.policy.stored import ITEM_TABLE, StoredPolicy
from tta4sr.tracking.runs import record_run, record_training, redacted_manifest
from tta4sr.tracking.tracker import NO_TELEMETRY, SERVED, Tracker
from tta4sr.workflows import console
from tta4sr.workflows.current_log import CurrentLog
from tta4sr.workflows.models import open_model


def report_tracking(tracker: Tracker, folder: str) -> None:
    """Say where MLflow recorded `folder`, or how to try again."""
    report(tracker, f"The results are safe; later run: tta4sr log {folder}")


def report(tracker: Tracker, advice: str) -> None:
    """Say where the runs are. A failure only warns, with `advice`, since the files are written."""
    if not tracker.error:
        _say_where(tracker)
    else:
        console.warn(f"{tracker.summary()}. {advice}")


def _say_where(tracker: Tracker) -> None:
    console.say(tracker.summary())
    if tracker.remark:
        console.warn(tracker.remark)


def record_folder(options: RecordOptions) -> None:
    folder = storage.resolve_input(options.run)
    if storage.exists(storage.join(folder, FORMAT.manifest)):
        tracker = record_training(ModelCard.open(folder))
    else:
        tracker = record_run(folder, options.with_users)
    if tracker.error:
        raise InputError(tracker.summary())
    _say_where(tracker)


def record_model(options: LogModelOptions) -> str:
    card, force, register_as = open_model(options.model), options.force, options.register_as
    with tempfile.TemporaryDirectory() as scratch:
        bundle = storage.join(scratch, "bundle")
        stored = StoredPolicy.snapshot(options.policy, card, force, bundle)
        if options.input and stored.index_file:
            log = CurrentLog.read(options.input, options.reading, stored, card, force)
            log.check_is_whole()
            stored = log.refreshed(bundle)
        stored.rules.check_ids(Candidates.served(card.catalogue, stored), force)
        # A server gets live histories and reads no log, so it needs neither the hashes of dropped
        # users nor the table of items.
        kinds = {
            name: getattr(stored.reading, name) for name in ("kind", "target_kind", "ignore_kind")
        }
        replace(stored, nightly=None, reading=LogOptions(**kinds), item_table=None).write(bundle)
        storage.remove(storage.join(bundle, ITEM_TABLE))
        for file in card.weights_file, ITEMS:
            storage.copy(storage.join(card.location, file), storage.join(bundle, "model", file))
        manifest = dict(card.manifest) | {
            "trained_on": redacted_manifest(card.manifest["trained_on"])
        }
        storage.write_json(storage.join(bundle, "model", FORMAT.manifest), manifest)
        card.verify(storage.join(bundle, "model", card.weights_file))
        params = {"policy": str(stored.policy), "model_fingerprint": card.fingerprint}
        tracker, name = Tracker(), f"serve {storage.name(card.location)}"
        run = tracker.start(name, params, {"tta4sr.kind": "model"})
        uri = tracker.add_model(run, bundle, card.catalogue.ids[:3].to_pylist(), register_as)
    tracker.close(run)
    if not uri or tracker.error:
        raise InputError(tracker.summary())
    store = "" if tracker.server else f"MLFLOW_TRACKING_URI={shlex.quote(tracker.uri)} "
    served = shlex.quote(f"models:/{register_as}@{SERVED}") if register_as else uri
    console.say(
        f"Serve it: {NO_TELEMETRY} ORT_DISABLE_TELEMETRY=1 {store}"
        f"mlflow models serve --env-manager local --model-uri {served}"
    )
    return uri
