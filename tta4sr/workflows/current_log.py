"""Reads the log that `recommend` or `refresh` was given."""

from typing import TYPE_CHECKING

from tta4sr.backbones.card import Catalogue
from tta4sr.errors import InputError
from tta4sr.ingest.options import LogOptions
from tta4sr.policy.rules import HistoryRules
from tta4sr.sequences import PAD
from tta4sr.workflows import console

if TYPE_CHECKING:
    from tta4sr.ingest.histories import Histories


def read_log(
    given: str, options: LogOptions, judged: HistoryRules, candidates: Catalogue, force: bool
) -> "Histories":
    """A log's histories, made as those that a policy was judged on."""
    from tta4sr.ingest.histories import read_histories

    if judged.min_rating is not None and options.min_rating is None:
        console.warn(
            f"the policy was judged on events rated {judged.min_rating:g} or more; "
            "give --min-rating, unless this log holds no others"
        )
    # A model with ids such as 7.0 gets the log as it is spelled, which its ties' order depends on.
    histories = read_histories(given, judged.applied_to(options), candidates.has_float_ids)
    items = histories.item_ids
    if not force and (candidates.numbers(items) == PAD).all():
        raise InputError(
            f"the model knows no item of {given}, such as {items[0].as_py()!r:.60}; "
            "check --item and --model, or use --force"
        )
    return histories
