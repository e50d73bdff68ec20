"""Reads the log that `refresh`, `recommend` or `log-model` was given, checks it against the log
that the policy last saw, and counts the policy's evidence from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from tta4sr import storage
from tta4sr.backbones.card import ModelCard
from tta4sr.core.durations import duration_of, roughly
from tta4sr.core.ids import plain
from tta4sr.core.kinds import EMPTY, kind_codes, kind_key
from tta4sr.core.sequences import PAD
from tta4sr.data import dataset
from tta4sr.data.log_profile import Comparison, LogProfile
from tta4sr.data.protocol import with_targets
from tta4sr.data.schedule import Schedule, next_refresh
from tta4sr.errors import InputError
from tta4sr.inference.candidates import Candidates, number_log
from tta4sr.ingest.dates import format_date
from tta4sr.ingest.options import LogOptions, user_hash
from tta4sr.policy.schema import READING
from tta4sr.policy.stored import INDEX_FILE, StoredPolicy
from tta4sr.training.job import Adaptation
from tta4sr.workflows import console

if TYPE_CHECKING:
    from tta4sr.ingest.histories import Histories
    from tta4sr.parts.evidence.events import Events

# An export may end before the sweep's log did, to serve a past night, if it has this share of it.
_MIN_OLD_EXPORT_SHARE = 0.75
_GROWTH_TO_SWEEP_AGAIN = 3
_LATE_ROWS = 0.01  # so many of a past period's events may be of a new kind, having come late


@dataclass(frozen=True)
class CurrentLog:
    location: str
    flags: dict[str, Any]  # those that the user typed
    options: LogOptions  # the same over the policy's own
    histories: "Histories"
    stored: StoredPolicy
    card: ModelCard
    force: bool
    last_night: LogProfile | None  # the log of the output that is to be replaced

    @classmethod
    def read(
        cls,
        location: str,
        flags: dict[str, Any],
        stored: StoredPolicy,
        card: ModelCard,
        force: bool,
        last_night: LogProfile | None = None,
    ) -> Self:
        """As the log that the policy was judged on. A log with other ids or kinds is refused."""
        from tta4sr.ingest.histories import read_histories, with_stored

        if storage.exists(storage.join(storage.resolve_input(location), dataset.FORMAT.manifest)):
            raise InputError(
                f"{location} is a dataset; give a log, such as the one it was made from"
            )
        if typed := flags.get("ignore_kind"):  # they add to the policy's own
            flags = flags | {"ignore_kind": tuple(sorted({*stored.reading.ignore_kind, *typed}))}
            if stored.reading.kind == "none":
                flags.setdefault("kind", None)
        options = with_stored(location, flags, stored.histories.applied_to(stored.reading), force)
        # A model with ids such as 7.0 gets the log as spelled, which its ties' order depends on.
        histories = read_histories(location, options, card.catalogue.has_float_ids)
        found = {kind_key(kind.name) for kind in histories.kinds}
        for name in [name for name in typed or () if kind_key(name) not in found]:
            console.warn(f"--ignore-kind {name!r:.60} is no kind of {location}")
        log = cls(location, flags, options, histories, stored, card, force, last_night)
        if not force and (change := log._changed_ids()):
            raise InputError(
                f"{location} does not fit the policy: {change}; check --user, --item and --model, "
                "or use --force if the change was meant"
            )
        if not force and (change := log._changed_kinds()):
            raise InputError(
                f"{location} does not fit the policy: {change}; check the export and --kind, "
                "leave a kind out with --ignore-kind, or use --force if the change was meant"
            )
        for name in () if force else log._new_kinds.values():
            console.warn(f"the kind {name!r:.60} is new, and counts; --ignore-kind leaves it out")
        return log

    @cached_property
    def profile(self) -> LogProfile:
        return LogProfile.of(self.histories, (kind.name for kind in self.histories.kinds))

    @cached_property
    def marked(self) -> "Histories":
        """With the column `target`, as `prepare` would have marked it."""
        import polars as pl

        from tta4sr.data.build import with_reloads

        log, events = self.histories, self.histories.items
        columns = {"user": events.owners, "item": events.values, "time": log.times}
        marks = np.ones(len(events.values), bool)
        if log.kinds:
            columns["kind"] = events.columns["kinds"]
            names = (kind.name for kind in log.kinds if kind.use == "target")
            marks = np.isin(events.columns["kinds"], kind_codes(names))
        if log.times is not None and self.stored.watch and not self.stored.watch.keep_reloads:
            marks &= ~with_reloads(pl.DataFrame(columns))["is_reload"].to_numpy()
        return replace(log, items=with_targets(events, marks))

    @cached_property
    def earlier(self) -> LogProfile | None:
        """The log to compare with. A nightly job may start from the sweep's folder each time, and
        then only its last output knows how the log has grown since."""
        own, other = self.stored.last_log, self.last_night
        if own and other and self.stored.is_refreshed:
            return other if (other.last or 0) > (own.last or 0) else own
        return other or own

    @cached_property
    def shortfall(self) -> str | None:
        """Words for what the log lacks, unless it may be the whole of a current export."""
        if self._comparison:
            lack = self._comparison.missing_events()
            return lack and f"{lack}. It has {self.profile}, and the last one had {self.earlier}"
        # Before version 3, only a replay's index tells anything of its log.
        if self.flags.keys() & {"since", "until"} or not (known := self._indexed_items):
            return None
        if len(self.histories.item_ids) < len(known) / 2:
            return f"it has {len(self.histories.item_ids):,} items, and the index {len(known):,}"
        if -self.lag > self.longest_lag:
            return f"it ends {roughly(-self.lag)} before the policy's evidence does"
        return None

    def check_is_whole(self) -> None:
        if self.shortfall and not self.force:
            raise self.refusal("use --force if the change was meant")

    def refusal(self, remedy: str) -> InputError:
        return InputError(
            f"{self.location} looks incomplete: {self.shortfall}; check the export, or {remedy}"
        )

    @property
    def lag(self) -> int:
        """How far the log runs on past the moment of the policy's evidence."""
        last, moment = self.profile.last, self.stored.evidence_until
        return 0 if last is None or moment is None else last + 1 - moment

    @property
    def longest_lag(self) -> int:
        """The oldest that the evidence got during the replay."""
        return duration_of(self.stored.replay.longest_lag if self.stored.replay else "never")

    @property
    def is_newer(self) -> bool:
        """Whether it ends later than the policy's last log, or as late with more events."""
        now, own = self.profile, self.stored.last_log
        return bool(own and (now.last or 0, now.events) > (own.last or 0, own.events))

    @property
    def changes_the_counts(self) -> bool:
        """Whether it is whole, and differs from the log that the policy last counted. A longer or
        shorter past alone does not count, since `refresh --since` may have chosen it."""
        now, own = self.profile, self.stored.last_log
        if self.shortfall:
            return False
        if not self.stored.protocol.is_replay:  # its sweep's own index is the one that was judged
            return self.is_newer
        if not own:
            return self.lag > 0
        return now.last != own.last or (now.first == own.first and now.events != own.events)

    def refreshed(self, folder: str, last_night: StoredPolicy | None = None) -> StoredPolicy:
        """The policy as of this log. If it has an index, the new one is written into `folder`.

        It keeps the flags that were typed, or the next command would count other events. Dates
        are not kept, since they are for one night.
        """
        stored, flags = self.stored, self.flags
        kept = {name: flags[name] for name in flags.keys() & {*READING} - {"since"}}
        dropped = *stored.reading.drop_user_hashes, *map(user_hash, flags.get("drop_user", ()))
        fresh = replace(
            self._indexed(folder) if stored.index_file else stored,
            reading=replace(stored.reading, **kept, drop_user_hashes=tuple(sorted({*dropped}))),
            histories=replace(
                stored.histories, min_rating=flags.get("min_rating", stored.histories.min_rating)
            ),
        )
        for scope in fresh.adapted_files:
            self._adapt(scope, fresh, [stored, last_night] if last_night else [stored])
        return replace(fresh, last_log=self.profile, is_refreshed=True)

    def _indexed(self, folder: str) -> StoredPolicy:
        from tta4sr.parts.evidence.index import Index

        stored, catalogue = self.stored, self.card.catalogue
        _, events = number_log(stored.protocol, catalogue, self.histories, stored.read_item_table)
        if stored.needs_item_text:
            self._check_item_text(events)
        events, file = replace(events, until=self._moment()), storage.join(folder, INDEX_FILE)
        Index.build(events, stored.sources).write(file)

        unknown = self.profile.events - int((events.items < len(catalogue)).sum())
        moment = "" if events.until is None else f" before {format_date(events.until)}"
        fate = "kept" if stored.protocol.is_replay else "left out"
        console.say(
            f"Indexed {len(events.items):,} events{moment}; {unknown:,} of the log's have an item "
            f"that the model does not know, and were {fate}."
        )
        judged = stored.judged_log
        if judged and (growth := self.profile.events / judged.events) >= _GROWTH_TO_SWEEP_AGAIN:
            console.say(f"The log is {growth:.0f} times as large as the judged one: sweep again.")
        return replace(stored, index_file=file, evidence_until=events.until)

    def _adapt(self, scope: str, fresh: StoredPolicy, earlier: list[StoredPolicy]) -> None:
        """Write the working copy of `fresh`, going on from one of the `earlier` if it can."""
        from tta4sr.training.adaptation import Adapter

        terms, until = fresh.replay, fresh.evidence_until
        if not (terms and terms.first_refresh and until):
            raise InputError("`adapt` needs a log with times, and a policy from a replay")
        every, pace = map(duration_of, (terms.refresh_every, terms.pace))
        schedule = Schedule(terms.first_refresh, every, every, pace)
        adapter = Adapter(self.card, self.marked, Adaptation(scope, fresh.seed, schedule, until))
        if not adapter.resume(one.adapted_files[scope] for one in earlier if one.has_copy(scope)):
            console.say(f"No checkpoint fits this log, so adapt:scope={scope} starts anew.")
        adapter.write(fresh.adapted_files[scope])
        if undone := adapter.accepted.count(False):
            console.warn(f"{undone:,} update(s) made the adapted model worse, and were undone")

    def _check_item_text(self, events: "Events") -> None:
        ids = self.stored.read_item_table(["item_id"])["item_id"].to_pylist()
        described, judged = set(map(plain, ids)), self.stored.judged_log
        lacks_text = np.array([plain(item) not in described for item in events.item_ids])
        remedy = "give `tta4sr refresh` the current table of items as --titles"
        if lacks_text.all():
            raise InputError(f"the policy scores items by their text, and has none; {remedy}")
        if judged and judged.last and events.times is not None:
            is_new = events.first_times() > judged.last
            if count := np.count_nonzero((lacks_text & is_new)[len(self.card.catalogue) :]):
                console.warn(f"{count:,} items that are new since the sweep have no text; {remedy}")

    def _moment(self) -> int | None:
        times, replay = self.histories.times, self.stored.replay
        if times is None or self.options.until is not None:
            return self.options.until
        if not replay:
            return int(times.max()) + 1
        return next_refresh(times, replay.first_refresh, duration_of(replay.refresh_every))

    def _changed_ids(self) -> str | None:
        ids, last = self.histories.item_ids, self.earlier
        bestsellers = [item for one in last.periods for item in one.bestsellers] if last else []
        further = self._indexed_items or pa.array(bestsellers, pa.string())
        known = Candidates.under(self.stored.protocol, self.card.catalogue, further)
        if (known.numbers(ids) == PAD).all():
            return f"the model knows no item of it, such as {ids[0].as_py()!r:.60}"
        return self._comparison.changed_ids() if self._comparison and not self.shortfall else None

    def _changed_kinds(self) -> str | None:
        """A kind that was left out would count under another name, or under none."""
        numbers, times = self.histories.items.columns.get("kinds"), self.histories.times
        if numbers is None:
            needs_kinds = self.options.ignore_kind and self.options.kind != "none"
            return "its column of kinds is empty" if needs_kinds else None
        end = self.earlier and self.earlier.last
        past = numbers if times is None or end is None else numbers[times <= end]
        for number, name in self._new_kinds.items():
            if (count := np.count_nonzero(past == number)) > _LATE_ROWS * len(past):
                return f"{count:,} events of the past have the kind {name!r:.60}, which is new"
            newest = np.count_nonzero(numbers == number) - count
            if name == EMPTY and self.options.ignore_kind and 2 * newest > len(numbers) - len(past):
                return "most of its newest rows have no kind"
        return None

    @cached_property
    def _new_kinds(self) -> dict[int, str]:
        """By code, the kinds that count and that the earlier log lacked, if it had any."""
        if not (self.earlier and self.earlier.kinds):
            return {}
        return {
            kind_codes([kind.name]).item(): kind.name
            for kind in self.histories.kinds
            if kind.use != "ignored" and not self.earlier.had_kind(kind.name)
        }

    @cached_property
    def _comparison(self) -> Comparison | None:
        stored = self.stored
        if not (last := self.earlier):
            return None
        reach = last.last
        if not (stored.is_refreshed or self.last_night):  # the judged nights may be served again
            judged_from = stored.replay.first_refresh if stored.replay else None
            reach = min(
                filter(None, [last.time_at(_MIN_OLD_EXPORT_SHARE), judged_from]), default=None
            )
        if last.last is not None and self.options.until is not None:
            reach = min(last.last, self.options.until - 1)
        return Comparison(last, self.histories, self.profile, self.flags.get("since"), reach)

    @cached_property
    def _indexed_items(self) -> pa.Array | None:
        """Of a policy without a profile. `refresh` also repairs a folder that lost its index."""
        try:
            return None if self.earlier else self.stored.items_with_events()
        except InputError:
            return None
