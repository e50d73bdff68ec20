"""Labels key interactions by showing a language model each history's item titles."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from tta4sr.core.sequences import Sequences
from tta4sr.data.cases import Cases
from tta4sr.paper.key_interactions.answer_cache import AnswerCache
from tta4sr.paper.key_interactions.jobs import LlmJob
from tta4sr.paper.key_interactions.labels import Labeller
from tta4sr.paper.key_interactions.prompt import SHOWN, Answer, Question, Receiver, Unusable

if TYPE_CHECKING:
    import torch


class LlmLabeller(Labeller):
    def __init__(self, job: LlmJob, device: "torch.device") -> None:
        super().__init__(job)
        self.llm, self.device = job.llm, device
        self.titles = self.dataset.items["title"].to_pylist()
        self.cache, self.cached = AnswerCache(job), 0

    @cached_property
    def ask(self) -> Callable[[list[Question], Receiver], None]:
        """Made on first use: a run whose answers are all cached loads no model."""
        if self.llm.endpoint:
            from tta4sr.paper.key_interactions.endpoint import Endpoint

            return Endpoint(self.llm, lambda: self.cached).ask
        from tta4sr.paper.key_interactions.local_llm import LocalModel

        return LocalModel(self.llm, self.device).ask

    def select(self, cases: Cases) -> tuple[pa.Array, Sequences, Counter[str]]:
        unusable: Counter[str] = Counter()
        asked = []
        for user, items in zip(cases.user_ids.to_pylist(), cases.histories.to_lists(), strict=True):
            titles = [self.titles[item] for item in items[-SHOWN:]]
            try:
                question = Question.about(titles, self.llm.title_length, self.llm.max_tokens)
                asked.append((user, len(items) - len(titles), question))
            except Unusable as cause:
                unusable[str(cause)] += 1
        replies = self._replies([question for _, _, question in asked])
        labels = {}
        for user, hidden, question in asked:
            try:
                if isinstance(reply := replies[question], Unusable):
                    raise reply
                labels[user] = [hidden + position for position in question.positions(reply)]
            except Unusable as cause:
                unusable[str(cause)] += 1
        return pa.array(list(labels), pa.string()), Sequences.from_lists(labels.values()), unusable

    def _replies(self, questions: list[Question]) -> dict[Question, Answer | Unusable]:
        replies: dict[Question, Answer | Unusable] = {**self.cache.find(questions)}
        self.cached += len(replies)

        def receive(question: Question, reply: Answer | Unusable) -> None:
            replies[question] = reply
            if isinstance(reply, Answer):  # failures are not cached, so the next run asks again
                self.cache.add(question, reply)

        if new := [question for question in dict.fromkeys(questions) if question not in replies]:
            self.ask(new, receive)
        return replies
