"""One-item views. Equal views are encoded once, so this costs little more than a table look-up."""

from tta4sr.parts.views.batch import Batch, Views


def singles(batch: Batch, length: int, decay: float) -> Views:
    """Each of the latest `length` items alone, weighted by (place from the end)^-decay."""
    items = batch.items[:, 0, -length:, None]
    return Views(items, ((batch.ages[-length:] + 1.0) ** -decay).expand(items.shape[:2]))
