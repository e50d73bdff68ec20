"""Caches every answer of a language model, usable or not, under a digest of its question.

Each new answer is written to its own file at once, so a crash loses none. A finished run packs
these files into one table.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import pyarrow as pa
import pyarrow.compute as pc

from tta4sr import storage
from tta4sr.paper.key_interactions.jobs import LlmJob
from tta4sr.paper.key_interactions.prompt import Answer, Question

_SCHEMA = pa.schema({"question": pa.string(), "text": pa.string(), "finished": pa.bool_()})


class AnswerCache:
    def __init__(self, job: LlmJob) -> None:
        self.llm, self.folder = job.llm, job.new_answers
        self.earlier = _read(job.earlier_answers)

    def find(self, questions: list[Question]) -> dict[Question, Answer]:
        wanted = {self._digest(question): question for question in questions}
        held = pc.is_in(self.earlier["question"], pa.array(list(wanted), pa.string()))
        rows = {row["question"]: row for row in self.earlier.filter(held).to_pylist()}
        for digest in wanted.keys() - rows.keys():
            if storage.exists(self._file(digest)):
                rows[digest] = storage.read_json(self._file(digest))
        return {wanted[key]: Answer(row["text"], row["finished"]) for key, row in rows.items()}

    def add(self, question: Question, answer: Answer) -> None:
        digest = self._digest(question)
        storage.write_json(self._file(digest), {"question": digest} | asdict(answer))

    def _digest(self, question: Question) -> str:
        # Some servers ignore the name, so the same name at another endpoint is another model.
        llm = self.llm
        return storage.digest([llm.name, llm.endpoint, question.messages, question.max_tokens])

    def _file(self, digest: str) -> str:
        return storage.join(self.folder, f"{digest}.json")


def pack(earlier: str, new_answers: str, target: str) -> None:
    """Join old and new answers in `target`. Unused ones stay too, since they were paid for."""
    with ThreadPoolExecutor() as pool:
        rows = list(pool.map(storage.read_json, storage.list_files(new_answers, ".json")))
    answers = pa.concat_tables([_read(earlier), pa.Table.from_pylist(rows, _SCHEMA)])
    if len(answers):
        storage.write_table(target, answers)


def _read(location: str) -> pa.Table:
    return storage.read_table(location) if storage.exists(location) else _SCHEMA.empty_table()
