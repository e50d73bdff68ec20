"""Labels key interactions from item titles. An endpoint is asked about each history, and a local
model about each title.

Every reply is cached, usable or not, under a digest of its question. Each new one is written to its
own file at once, so a crash loses none. A finished run packs these files into one table.
"""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from tta4sr import storage
from tta4sr.core.sequences import Sequences
from tta4sr.data.protocol import Requests
from tta4sr.paper.key_interactions.item_kinds import KindQuestion, most_typical
from tta4sr.paper.key_interactions.labels import Labeller, LlmJob
from tta4sr.paper.key_interactions.prompt import SHOWN, Question, Receiver, Reply, Unusable

if TYPE_CHECKING:
    import torch

AnyQuestion = Question | KindQuestion
Replies = dict[AnyQuestion, Reply | Unusable]

_SCHEMA = pa.schema({"question": pa.string(), "text": pa.string(), "finished": pa.bool_()})


class LlmLabeller(Labeller):
    def __init__(self, job: LlmJob, device: "torch.device") -> None:
        super().__init__(job)
        self.llm, self.reordered, self.device = job.llm, job.reordered, device
        self.titles = self.dataset.items["title"].to_pylist()
        self.cache, self.cached = ReplyCache(job), 0

    @cached_property
    def ask(self) -> Callable[[list[Any], Receiver], None]:
        """Made on first use: a run whose replies are all cached loads no model."""
        if self.llm.endpoint:
            from tta4sr.paper.key_interactions.endpoint import Endpoint

            return Endpoint(self.llm, lambda: self.cached).ask
        from tta4sr.paper.key_interactions.local_llm import LocalModel

        return LocalModel(self.llm, self.device).ask

    def select(self, cases: Requests) -> tuple[pa.Array, Sequences, Counter[str]]:
        unusable: Counter[str] = Counter()
        asked = []
        for user, items in zip(cases.user_ids.to_pylist(), cases.histories.to_lists(), strict=True):
            if self.reordered and user not in self.reordered:
                continue
            shown = self._shown(items)
            titles = [self.titles[items[position]] for position in shown]
            try:
                question = Question.about(titles, self.llm.title_length, self.llm.max_tokens)
                asked.append((user, shown, question))
            except Unusable as cause:
                unusable[str(cause)] += 1
        replies = self._replies([part for *_, question in asked for part in self._parts(question)])
        labels = {}
        for user, shown, question in asked:
            try:
                labels[user] = [shown[key] for key in self._positions(question, replies)]
            except Unusable as cause:
                unusable[str(cause)] += 1
        return pa.array(list(labels), pa.string()), Sequences.from_lists(labels.values()), unusable

    def _shown(self, items: list[int]) -> list[int]:
        """The positions whose titles the model sees, in the order that it sees them."""
        latest = list(range(len(items)))[-SHOWN:]
        # A rotation that moves every title, by a step that varies with the history.
        step = 1 + sum(items) % max(1, len(latest) - 1) if self.reordered else 0
        return latest[step:] + latest[:step]

    def _parts(self, question: Question) -> Sequence[AnyQuestion]:
        return [question] if self.llm.endpoint else list(map(KindQuestion, question.titles))

    def _positions(self, question: Question, replies: Replies) -> list[int]:
        own = []
        for part in self._parts(question):
            if isinstance(reply := replies[part], Unusable):
                raise reply
            own.append(reply)
        if self.llm.endpoint:
            return question.positions(*own)
        return most_typical([json.loads(reply.text) for reply in own])

    def _replies(self, questions: list[AnyQuestion]) -> Replies:
        questions = list(dict.fromkeys(questions))
        replies: Replies = {**self.cache.find(questions)}
        self.cached += len(replies)

        def receive(question: AnyQuestion, reply: Reply | Unusable) -> None:
            replies[question] = reply
            if isinstance(reply, Reply):  # failures are not cached, so the next run asks again
                self.cache.add(question, reply)

        if new := [question for question in questions if question not in replies]:
            self.ask(new, receive)
        return replies


class ReplyCache:
    def __init__(self, job: LlmJob) -> None:
        self.llm, self.folder = job.llm, job.new_replies
        self.earlier = _read(job.earlier_replies)

    def find(self, questions: list[AnyQuestion]) -> dict[AnyQuestion, Reply]:
        wanted = {self._digest(question): question for question in questions}
        held = pc.is_in(self.earlier["question"], pa.array(list(wanted), pa.string()))
        rows = {row["question"]: row for row in self.earlier.filter(held).to_pylist()}
        for digest in wanted.keys() - rows.keys():
            if storage.exists(self._file(digest)):
                rows[digest] = storage.read_json(self._file(digest))
        return {wanted[key]: Reply(row["text"], row["finished"]) for key, row in rows.items()}

    def add(self, question: AnyQuestion, reply: Reply) -> None:
        digest = self._digest(question)
        storage.write_json(self._file(digest), {"question": digest} | asdict(reply))

    def _digest(self, question: AnyQuestion) -> str:
        # Some servers ignore the name, so the same name at another endpoint is another model.
        return storage.digest([self.llm.name, self.llm.endpoint, *question.identity])

    def _file(self, digest: str) -> str:
        return storage.join(self.folder, f"{digest}.json")


def pack_replies(earlier: str, new_replies: str, target: str) -> None:
    """Join old and new replies in `target`. Unused ones stay too, since they were paid for."""
    with ThreadPoolExecutor() as pool:
        rows = list(pool.map(storage.read_json, storage.list_files(new_replies, ".json")))
    replies = pa.concat_tables([_read(earlier), pa.Table.from_pylist(rows, _SCHEMA)])
    if len(replies):
        storage.write_table(target, replies)


def _read(location: str) -> pa.Table:
    return storage.read_table(location) if storage.exists(location) else _SCHEMA.empty_table()
