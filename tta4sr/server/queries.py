"""The body of `POST /recommend`, and answering those that arrive together in one batch."""

import asyncio
from collections import defaultdict
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tta4sr import limits
from tta4sr.errors import InputError, unknown
from tta4sr.inference.serving import Recommendation, Recommender

_GATHER = 0.001  # seconds that a busy worker waits for more requests
_Ids = Annotated[list[str | int], Field(fail_fast=True)]  # or each wrong entry would cost an error
_Time = str | int | float
_Waiting = list[tuple["Query", asyncio.Future[Recommendation]]]


class Query(BaseModel):
    """One history, with the arguments of `Recommender.recommend` for it."""

    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)

    history: _Ids = Field(max_length=limits.HISTORY_LENGTH, description="Item ids, oldest first.")
    top: int = Field(10, ge=1, le=limits.TOP, description="How many items to list.")
    exclude: _Ids | None = Field(None, description="Never list these.")
    allow: _Ids | None = Field(None, description="List only these.")
    times: Annotated[list[_Time], Field(fail_fast=True)] | None = Field(
        None, description="Of each event: ISO 8601 text, or seconds since 1970."
    )
    kinds: _Ids | None = Field(None, description="Of each event, by name.")
    now: _Time | None = Field(None, description="The time of the request.")
    categories: _Ids | None = Field(None, description="List only items that have one of these.")
    explain: bool = Field(False, description="Also say where each item's score comes from.")

    @classmethod
    def parse(cls, body: bytes) -> Self:
        """Raises an error of one line, which names the field at fault."""
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            errors = error.errors(include_url=False, include_input=False)
        for extra in (one for one in errors if one["type"] == "extra_forbidden"):
            raise unknown("field", str(extra["loc"][0])[:60], cls.model_fields)
        field, *inside = errors[0]["loc"] or ["the body"]
        places = "".join(f"[{place}]" for place in inside if isinstance(place, int))
        raise InputError(f"{field}{places}: {errors[0]['msg']}")


_PER_HISTORY = [name for name in Query.model_fields if name not in ("history", "top", "explain")]


class Batcher:
    """Most of a lone request's time is the same for a whole batch, so a busy worker gets several
    times as fast. One whose last batch had a single request waits for no others."""

    def __init__(self, recommender: Recommender) -> None:
        self._recommender, self._is_busy = recommender, False
        self._waiting = defaultdict[tuple[object, ...], _Waiting](list)

    def submit(self, query: Query) -> asyncio.Future[Recommendation]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_later(_GATHER if self._is_busy else 0, self._answer_all)
        form = query.top, query.explain, *(getattr(query, name) is None for name in _PER_HISTORY)
        self._waiting[form].append((query, answer := loop.create_future()))
        return answer

    def _answer_all(self) -> None:
        self._is_busy = sum(map(len, self._waiting.values())) > 1
        while self._waiting:
            self._answer(self._waiting.popitem()[1])

    def _answer(self, batch: _Waiting) -> None:
        queries, answers = zip(*batch, strict=True)
        first = queries[0]
        histories: list[Any] = [query.history for query in queries]
        arguments: dict[str, Any] = {
            name: [getattr(query, name) for query in queries]
            for name in _PER_HISTORY
            if getattr(first, name) is not None
        }
        try:
            results = self._recommender.recommend(
                histories, first.top, **arguments, explain=first.explain
            )
        except Exception as error:
            if len(batch) == 1:
                answers[0].set_exception(error)
                return
            for one in batch:  # only the request at fault may fail
                self._answer([one])
        else:
            for answer, result in zip(answers, results, strict=True):
                answer.set_result(result)
