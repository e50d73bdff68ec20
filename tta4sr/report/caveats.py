"""Checks that a model can be judged on a dataset, and words the notes beside its metrics."""

from dataclasses import dataclass
from typing import Self

from tta4sr.backbones.card import ModelCard
from tta4sr.core.sequences import PAD
from tta4sr.data.dataset import MANY_REPEATS, Dataset, DatasetManifest
from tta4sr.data.protocol import Split
from tta4sr.errors import InputError
from tta4sr.ingest.dates import format_date

_MANY_TIED = 0.05
_NEARLY_ALL = 0.98
_CANNOT_KNOW = "Cannot tell whether the model trained on these targets"


@dataclass(frozen=True)
class Note:
    """A remark beside a run's metrics. `str` and `parse` convert to and from its stored form."""

    text: str
    is_warning: bool = False  # whether it puts the figures in doubt

    def __str__(self) -> str:
        has_prefix = self.is_warning and not self.text.startswith(_CANNOT_KNOW)
        return f"Warning: {self.text}" if has_prefix else self.text

    @property
    def limits_verdict(self) -> bool:
        """Whether it says that a sweep left out some users, or some of its space."""
        return self.text.startswith(("The verdict is on a sample", "Left out of the sweep"))

    @classmethod
    def parse(cls, stored: str) -> Self:
        return cls(stored.removeprefix("Warning: "), stored.startswith(("Warning: ", _CANNOT_KNOW)))


def check_pairing(
    dataset: Dataset, card: ModelCard, splits: list[Split], decides: bool = True
) -> list[Note]:
    """Refuse a model that cannot be judged on these splits. Return notes on possible leaks.

    A command that `decides` what to ship also refuses a doubt that a date would settle.
    """
    for split in splits:
        if not dataset.manifest["cases"][split]:
            raise InputError(f"no user of {dataset.location} has a {split} target and a history")
    if (card.catalogue.numbers(dataset.items["item_id"]) == PAD).all():
        raise InputError(f"model {card.location} knows none of the item ids in {dataset.location}")
    trained_on = card.manifest["trained_on"]
    through, rows = trained_on["through"], trained_on["training_rows"]
    if trained_on["dataset"] == dataset.fingerprint or (
        rows and rows == dataset.training_fingerprint(through)
    ):
        if through in splits:
            raise InputError(
                f"model {card.location} trained on the validation targets, so the result would "
                "measure memory; evaluate it --on test, or give it to `sweep` as --retrained"
            )
        return []
    until = trained_on["until"]
    for split in splits:
        if (times := dataset.target_times(split)) is None:
            return [Note(f"{_CANNOT_KNOW}: the dataset has no times.", is_warning=True)]
        if until is None:
            return [Note(_without_date(card, decides), is_warning=True)]
        if seen := int((times < until).sum()):
            date = format_date(until)
            raise InputError(
                f"the model trained until {date}, and {seen:,} of {len(times):,} {split} targets "
                f"are earlier, so the result would measure memory; prepare the log with --split "
                f"replay and cut-offs from {date} on, or train or import a model for this dataset"
            )
    return []


def _without_date(card: ModelCard, decides: bool) -> str:
    cause = "it was imported without --trained-until"
    remedy = "import it again on this dataset, with that date or --targets-unseen"
    if card.manifest["trained_on"]["dataset"]:
        cause, remedy = "it was trained on a dataset without times", "train it on this one"
    if decides:
        raise InputError(
            f"model {card.location} may have trained on these targets, which would reverse the "
            f"verdict: {cause}; {remedy}"
        )
    return f"{_CANNOT_KNOW}: {cause}."


def describe_counts(
    counts: dict[str, int], dataset: Dataset, split: Split, has_tried_seen: bool
) -> list[Note]:
    """`has_tried_seen`: whether seen items were candidates, or did worse as such on validation."""
    findings = {
        "{:,} users have no target or no history in this split and were skipped.": (
            dataset.users - dataset.manifest["cases"][split]
        ),
        "{:,} targets are excluded by the rules and count as misses.": counts["excluded_targets"],
        "{:,} targets are unknown to the model and count as misses.": counts["unknown_targets"],
        "{:,} history events are unknown to the model and were skipped.": counts["unknown_events"],
        "{:,} users have no known item and got popular items.": counts["fallback_users"],
    }
    if dataset.protocol.is_replay:
        left_out = dataset.manifest["replay"]["without_history"][split]
        excluded, unknown = counts["excluded_targets"], counts["unknown_targets"]
        findings = {
            "{:,} requests have no history and were left out.": left_out,
            "{:,} targets are excluded by the rules and count as misses.": excluded,
            "{:,} targets are unknown to the model; evidence or `adapt` can find them.": unknown,
            "{:,} requests have no item that the model knows.": counts["fallback_users"],
        }
    notes = [text.format(count) for text, count in findings.items() if count]
    if kinds := dataset.target_kinds:
        notes.insert(0, f"Only {' and '.join(kinds)} events are targets.")
    if reloads := dataset.manifest["reloads"]:
        notes.append(f"The log's {reloads:,} reloads are no targets.")
    warnings, share = [], counts["repeated_targets"] / counts["targets"]
    if not has_tried_seen and share >= MANY_REPEATS:
        warnings.append(
            f"{share:.0%} of the targets repeat an item of their history, and the "
            "seen-item rule excludes them. If you recommend repeats, use --keep-seen."
        )
    if unordered := lack_of_order(dataset.manifest):
        warnings.append(f"{unordered}.")
    elif (tied := dataset.tied_share(split)) >= _MANY_TIED:
        warnings.append(
            f"{tied:.0%} of the targets have the same time as the end of their history, "
            "so they are the rest of a basket, and not a later choice. A replay holds out whole "
            "baskets."
        )
    return [*map(Note, notes), *(Note(text, is_warning=True) for text in warnings)]


def lack_of_order(manifest: DatasetManifest) -> str | None:
    """Words for a dataset whose times leave its order to chance."""
    share = manifest["tie_share"] or 0
    if manifest["cutoffs"]:  # its targets come after their histories, however large the baskets
        return None
    if share < _NEARLY_ALL or manifest["options"]["ties"] != "shuffle":
        return None
    return (
        f"{share:.0%} of neighbouring events have the same time, so the log has no order to "
        "predict; check --time, or use --ties file if the rows are in order"
    )


def describe_coverage(counts: dict[str, int], dataset: Dataset) -> str:
    manifest = dataset.manifest
    if dataset.protocol.is_replay:
        dates = map(format_date, (dataset.cutoffs["test"], dataset.period["last"]))
        requests = f"{counts['requests']:,} requests of {counts['users']:,} users"
        return f"The verdict covers {requests}, from {' to '.join(dates)}."
    users, rows = manifest["input"]["users"], manifest["input"]["rows"]
    return (
        f"The verdict covers {counts['users']:,} of the log's {users:,} users "
        f"({counts['users'] / users:.0%}), in a dataset that keeps "
        f"{manifest['interactions'] / rows:.0%} of its {rows:,} events."
    )
