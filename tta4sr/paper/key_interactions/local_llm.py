"""Asks a Hugging Face chat model in this process. It needs the `llm` extra."""

import math
from itertools import takewhile
from typing import Any

import torch
import transformers
from jinja2 import TemplateError

from tta4sr.errors import InputError
from tta4sr.paper.key_interactions.llm import Llm
from tta4sr.paper.key_interactions.prompt import Question, Receiver, Reply, Unusable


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
            self._tokens(Question(("a", "b"), 1))  # fails without a usable chat template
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

    def ask(self, questions: list[Question], receive: Receiver) -> None:
        prompts = {}
        for question in questions:
            prompt = self._tokens(question)
            if len(prompt) + question.max_tokens > self.context:
                receive(question, Unusable("too_long"))
            else:
                prompts[question] = prompt
        by_length = sorted(prompts, key=lambda question: len(prompts[question]))  # less padding
        for start in range(0, len(by_length), self.batch_size):
            batch = by_length[start : start + self.batch_size]
            made = self._generate([prompts[q] for q in batch], max(q.max_tokens for q in batch))
            for question, tokens in zip(batch, made, strict=True):
                receive(question, self._reply(tokens, question.max_tokens))

    @torch.inference_mode()
    def _generate(self, prompts: list[list[int]], max_tokens: int) -> list[list[int]]:
        """Decode greedily, with padding on the left."""
        width = max(map(len, prompts))
        rows = [[-1] * (width - len(prompt)) + prompt for prompt in prompts]
        tokens = torch.tensor(rows, device=self.model.device)
        made = self.model.generate(
            tokens.clamp(min=0),
            attention_mask=(tokens >= 0).long(),
            max_new_tokens=max_tokens,
            do_sample=False,
            eos_token_id=sorted(self.stops),
            pad_token_id=min(self.stops),
        )
        return made[:, width:].tolist()

    def _reply(self, tokens: list[int], max_tokens: int) -> Reply:
        said = list(takewhile(lambda token: token not in self.stops, tokens[:max_tokens]))
        return Reply(self.tokenizer.decode(said, skip_special_tokens=True), len(said) < max_tokens)

    def _tokens(self, question: Question) -> list[int]:
        return self.tokenizer.apply_chat_template(
            question.messages, add_generation_prompt=True, return_dict=False
        )
