"""Views that change what the model takes for the latest item."""

from tta4sr.core.sequences import PAD
from tta4sr.parts.views.batch import Batch, Views


def prefix(batch: Batch) -> Views:
    """The history without its latest item, unless that is its only one."""
    return Views(batch.items.masked_fill((batch.ages == 0) & (batch.lengths > 1), PAD))


def reverse(batch: Batch, length: int) -> Views:
    """The latest `length` items, newest first."""
    return Views(batch.items[..., -length:].flip(2))
