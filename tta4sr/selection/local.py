"""Asks a Hugging Face chat model in this process. It needs the `llm` extra."""

from copy import deepcopy
from os.path import commonprefix
from typing import Any

import torch
import transformers
from jinja2 import TemplateError

from tta4sr.errors import InputError
from tta4sr.selection.prompt import Answer, Question, Unusable


class LocalModel:
    def __init__(self, name: str, device: torch.device) -> None:
        transformers.logging.disable_progress_bar()
        try:
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
                name, trust_remote_code=False
            )
            model: Any = transformers.AutoModelForCausalLM.from_pretrained(
                name,
                trust_remote_code=False,
                use_safetensors=True,
                dtype=torch.float32 if device.type == "cpu" else "auto",
            )
            probes = [self._tokens(Question.about([title] * 2)) for title in ("a", "9")]
        except (OSError, ValueError, TemplateError) as error:
            cause = str(error).strip().partition("\n")[0][:200]
            raise InputError(
                f"cannot load {name} as a chat model with safetensors weights: {cause}"
            ) from error
        self.model = model.to(device).eval()
        self.context = getattr(model.config, "max_position_embeddings", None) or float("inf")
        # The task and the examples are most of a prompt, and the same in all: encode them once.
        self.prefix = list(commonprefix(probes))[:-1]
        with torch.inference_mode():
            tokens = torch.tensor([self.prefix], device=device)
            self.prefix_cache = self.model(tokens, use_cache=True).get("past_key_values")

    @torch.inference_mode()
    def __call__(self, question: Question) -> Answer:
        prompt = self._tokens(question)
        if len(prompt) + question.max_tokens > self.context:
            raise Unusable("too_long")
        tokens = torch.tensor([prompt], device=self.model.device)
        shares_prefix = prompt[: len(self.prefix)] == self.prefix
        made = self.model.generate(
            tokens,
            attention_mask=torch.ones_like(tokens),
            past_key_values=deepcopy(self.prefix_cache) if shares_prefix else None,
            max_new_tokens=question.max_tokens,
            do_sample=False,
        )[0, len(prompt) :].tolist()
        finished = len(made) < question.max_tokens or made[-1] == self.tokenizer.eos_token_id
        return Answer(self.tokenizer.decode(made, skip_special_tokens=True), finished)

    def _tokens(self, question: Question) -> list[int]:
        return self.tokenizer.apply_chat_template(
            question.messages, add_generation_prompt=True, return_dict=False
        )
