"""Chooses the seen-item rule from a dataset, without reading its test targets."""

from tta4sr.data.dataset import Dataset

MANY_REPEATS = 0.05  # of the targets
KEEPS_SEEN = "Users return to items here, so those of a history may be recommended again."
_MOST_REQUESTS = 20_000


def has_many_repeats(data: Dataset) -> bool:
    """Whether so many validation targets are in their own history that seen items should be
    candidates. Of a replay only the first half is read, since a sweep confirms on the second."""
    if not (data.manifest["options"]["keep_repeats"] and data.manifest["cases"]["validation"]):
        return False
    stop = None
    if data.is_replay:
        stop = min((data.rows_to_shard("validation") + 1) // 2, _MOST_REQUESTS)
    return bool(data.cases("validation", 0, stop).repeats().mean() >= MANY_REPEATS)
