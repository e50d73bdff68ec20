"""Asks a Hugging Face chat model in this process. It needs the `llm` extra."""

import math
from copy import deepcopy
from itertools import groupby, takewhile
from typing import Any

import torch
import transformers
from jinja2 import TemplateError

from tta4sr.errors import InputError
from tta4sr.paper.key_interactions.jobs import Llm
from tta4sr.paper.key_interactions.prompt import Answer, Question, Receiver, Unusable

_MOST_PADDING = 1.25  # the largest ratio of lengths within one batch


class LocalModel:
    def __init__(self, llm: Llm, device: torch.device) -> None:
        transformers.logging.disable_progress_bar()
        try:
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
                llm.name, trust_remote_code=False
            )
            model: Any = transformers.AutoModelForCausalLM.from_pretrained(
                llm.name,
                trust_remote_code=False,
                use_safetensors=True,
                dtype=torch.float32 if device.type == "cpu" else "auto",
            )
            one, other = (self._tokens(Question((title, title), 1)) for title in ("a", "9"))
        except (OSError, ValueError, TemplateError) as error:
            cause = str(error).strip().partition("\n")[0][:200]
            raise InputError(
                f"cannot load {llm.name} as a chat model with safetensors weights: {cause}"
            ) from error
        self.model, self.batch_size = model.to(device).eval(), llm.concurrency
        self.context = getattr(model.config, "max_position_embeddings", None) or math.inf
        stops = model.generation_config.eos_token_id
        self.stops = {*(stops if isinstance(stops, list) else [stops]), self.tokenizer.eos_token_id}
        self.stops.discard(None)
        # The task and the examples are most of a prompt, and the same in all: encode them once.
        # This prefix ends a few tokens early, as a title may merge with the tokens before it.
        shared = next(n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
        self.prefix = one[: shared - 3]
        with torch.inference_mode():
            self.prefix_cache = self.model(torch.tensor([self.prefix], device=device)).cache

    def ask(self, questions: list[Question], receive: Receiver) -> None:
        suffixes = {}
        for question in questions:
            prompt = self._tokens(question)
            if len(prompt) + question.max_tokens > self.context:
                receive(question, Unusable("too_long"))
            else:
                suffixes[question] = prompt[len(self.prefix) :]
        ordered = sorted(suffixes, key=lambda question: len(suffixes[question]))
        similar = groupby(ordered, lambda q: int(math.log(len(suffixes[q]), _MOST_PADDING)))
        for _, grouped in similar:
            alike = list(grouped)
            for start in range(0, len(alike), self.batch_size):
                batch = alike[start : start + self.batch_size]
                max_tokens = max(q.max_tokens for q in batch)
                made = self._generate([suffixes[q] for q in batch], max_tokens)
                for question, tokens in zip(batch, made, strict=True):
                    receive(question, self._answer(tokens, question.max_tokens))

    @torch.inference_mode()
    def _generate(self, suffixes: list[list[int]], max_tokens: int) -> list[list[int]]:
        """Decode greedily. Padding goes between the shared prefix and each prompt's own suffix."""
        width = max(map(len, suffixes))
        rows = [self.prefix + [-1] * (width - len(suffix)) + suffix for suffix in suffixes]
        tokens = torch.tensor(rows, device=self.model.device)
        cache = deepcopy(self.prefix_cache)
        cache.batch_repeat_interleave(len(rows))
        made = self.model.generate(
            tokens.clamp(min=0),
            attention_mask=(tokens >= 0).long(),
            cache=cache,
            max_new_tokens=max_tokens,
            do_sample=False,
            eos_token_id=sorted(self.stops),
            pad_token_id=min(self.stops),
        )
        return made[:, tokens.shape[1] :].tolist()

    def _answer(self, tokens: list[int], max_tokens: int) -> Answer:
        said = list(takewhile(lambda token: token not in self.stops, tokens[:max_tokens]))
        return Answer(self.tokenizer.decode(said, skip_special_tokens=True), len(said) < max_tokens)

    def _tokens(self, question: Question) -> list[int]:
        return self.tokenizer.apply_chat_template(
            question.messages, add_generation_prompt=True, return_dict=False
        )
