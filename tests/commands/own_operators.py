import os

from tta4sr import PAD, Views, operator


@operator
def latest(batch, keep=2):
    if keep == 13:
        raise ValueError("unlucky")
    return Views(batch.items[..., -keep:])


@operator
def oldest(batch, m=256):
    """A poor operator that counts as a costly one, because of its `m`."""
    return Views(batch.items.masked_fill(batch.ages != batch.lengths - 1, PAD))


@operator
def flaky(batch, keep=9):
    if not keep:
        return Views(batch.items.masked_fill(batch.ages != batch.lengths - 1, PAD))
    if os.environ.get("TEST_FLAKY"):
        raise ValueError("not today")
    return Views(batch.items[..., -keep:])
