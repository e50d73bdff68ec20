"""Asks an OpenAI-compatible server, through the official client.

No error quotes the server or the client: their messages may repeat the API key.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import openai

from tta4sr.core import environment
from tta4sr.errors import InputError
from tta4sr.paper.key_interactions.llm import OPENAI_KEY, Llm, is_loopback, key_variable, read_key
from tta4sr.paper.key_interactions.prompt import Question, Receiver, Reply, Unusable

MOST_FAILURES_IN_A_ROW = 16
_LONGEST_REPLY = 2000  # characters
_REASONING_TOKENS = 8192
_BAD_QUESTION_STATUSES = 400, 413, 422  # such as a prompt that is too long, or filtered


class Endpoint:
    def __init__(self, llm: Llm, cached: Callable[[], int] = lambda: 0) -> None:
        """`cached` returns how many questions this run has answered from the cache so far."""
        assert llm.endpoint  # or the client would pick a server of its own
        self.key_variable = key_variable(llm.endpoint)
        self.llm, self.cached = llm, cached
        self.failures, self.has_answered = 0, False
        self.rejected: set[str | None] = set()  # the parameters that this model does not take
        is_openais = self.key_variable == OPENAI_KEY
        # A proxy would take plain HTTP for loopback off this machine.
        trust_env = not (llm.endpoint.lower().startswith("http:") and is_loopback(llm.endpoint))
        with environment.overridden({} if is_openais else {"OPENAI_CUSTOM_HEADERS": ""}):
            self.client = openai.OpenAI(
                base_url=llm.endpoint,
                api_key=read_key(self.key_variable),
                timeout=llm.timeout,
                max_retries=llm.retries,
                http_client=openai.DefaultHttpxClient(follow_redirects=False, trust_env=trust_env),
            )
        if not is_openais:
            self.client.organization = self.client.project = None

    def ask(self, questions: list[Question], receive: Receiver) -> None:
        def deliver(question: Question) -> None:
            try:
                receive(question, self._reply(question))
            except Unusable as failure:
                receive(question, failure)

        # After an error or Ctrl-C, `map` drops the waiting questions; those sent are received.
        with ThreadPoolExecutor(self.llm.concurrency) as pool:
            list(pool.map(deliver, questions))

    def _reply(self, question: Question) -> Reply:
        try:
            completion = self._request(question)
        except openai.APITimeoutError:
            self._fail("timeout")
        except openai.APIConnectionError:
            self._fail("no_connection")
        except openai.APIStatusError as error:
            self._refused(error.status_code)
        except (openai.APIError, ValueError):
            self._fail("malformed_reply")
        try:  # the client checks no completion against its schema
            choice = completion.choices[0]
            content = choice.message.content
            text = "" if content is None else content.encode(errors="replace").decode()
        except (AttributeError, LookupError, TypeError):
            self._fail("malformed_reply")
        self.failures, self.has_answered = 0, True
        finished = choice.finish_reason in ("stop", None) and len(text) <= _LONGEST_REPLY
        return Reply(text[:_LONGEST_REPLY], finished)

    def _request(self, question: Question) -> Any:
        """A reasoning model rejects `max_tokens` and `temperature`, so ask again without them."""
        options: dict[str, Any] = {"max_tokens": question.max_tokens, "temperature": 0}
        options = {name: value for name, value in options.items() if name not in self.rejected}
        if "max_tokens" not in options:  # this limit counts the hidden reasoning too
            room = 0 if self.llm.max_tokens else _REASONING_TOKENS
            options["max_completion_tokens"] = question.max_tokens + room
        messages: Any = question.messages
        try:
            return self.client.chat.completions.create(
                model=self.llm.name, messages=messages, **options
            )
        except openai.BadRequestError as error:
            is_unsupported = str(error.code).startswith("unsupported")
            if not is_unsupported or error.param not in options.keys() - {"max_completion_tokens"}:
                raise
            self.rejected.add(error.param)
            return self._request(question)

    def _refused(self, status: int) -> NoReturn:
        if status in _BAD_QUESTION_STATUSES:
            # If nothing has been answered yet, the server may refuse every question.
            if self.has_answered or self.cached():
                raise Unusable(f"http_{status}") from None
            self._fail(f"http_{status}", "check that it takes max_tokens and temperature=0")
        if status >= 500 or status in (408, 409, 429):
            self._fail(f"http_{status}")
        is_about_key = status in (401, 403)
        advice = f"{self.key_variable} where the workers run" if is_about_key else "it and --llm"
        raise InputError(f"{self.llm.endpoint} answered HTTP {status}; check {advice}") from None

    def _fail(self, cause: str, advice: str = "run this again when it works") -> NoReturn:
        self.failures += 1
        # A rerun skips cached questions, so failures that were far apart now come in a row.
        # Allow one more per cached answer, or a few bad questions would look like an outage.
        if self.failures >= MOST_FAILURES_IN_A_ROW + self.cached():
            raise InputError(
                f"{self.llm.endpoint} failed {self.failures} questions in a row "
                f"({cause}); the answers so far are kept, so {advice}"
            ) from None
        raise Unusable(cause) from None
