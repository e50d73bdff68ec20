"""Reads items' kinds from the logits of a Hugging Face model. It needs the `llm` extra."""

import json
from collections import defaultdict
from copy import deepcopy
from typing import Any

import torch
import transformers

from tta4sr.errors import InputError
from tta4sr.paper.key_interactions.item_kinds import EXAMPLES, WORDS, KindQuestion
from tta4sr.paper.key_interactions.llm import Llm
from tta4sr.paper.key_interactions.prompt import Receiver, Reply, Unusable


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
        except (OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0][:200]
            raise InputError(
                f"cannot load {llm.name} as a language model with safetensors weights: {cause}"
            ) from error
        self.model, self.llm = model.to(device).eval().requires_grad_(False), llm
        examples = torch.tensor([self.tokenizer.encode(EXAMPLES)], device=device)
        self.examples = self.model(examples, use_cache=True).get("cache")
        if self.examples is None:
            raise InputError(f"{llm.name} keeps no attention cache; give a causal transformer")
        context = getattr(model.config, "max_position_embeddings", None) or torch.inf
        self.room = context - examples.shape[1]
        self.untitled = self._next_token([self._tokens(KindQuestion(""))])

    def ask(self, questions: list[KindQuestion], receive: Receiver) -> None:
        by_length = defaultdict(list)  # so that no prompt is padded
        for question in questions:
            if (length := len(self._tokens(question))) > self.room:
                receive(question, Unusable("too_long"))
            else:
                by_length[length].append(question)
        for group in by_length.values():
            for start in range(0, len(group), self.llm.concurrency):
                batch = group[start : start + self.llm.concurrency]
                for question, reply in zip(batch, self._kinds(batch), strict=True):
                    receive(question, reply)

    def _kinds(self, questions: list[KindQuestion]) -> list[Reply]:
        """A token counts by how far the title raises it. That discounts the model's favourites,
        such as the examples' kinds."""
        log_p = self._next_token(list(map(self._tokens, questions)))
        weights = (log_p / 2).exp() * (log_p - self.untitled)
        if weights.isnan().any():
            raise InputError(f"{self.llm.name} gives NaN or infinite logits")
        best = weights.double().round(decimals=3).topk(min(WORDS, weights.shape[1]))
        rows = zip(best.indices.tolist(), best.values.tolist(), strict=True)
        kinds = (
            {token: weight for token, weight in zip(*row, strict=True) if weight > 0}
            for row in rows
        )
        return [Reply(json.dumps(kind), finished=True) for kind in kinds]

    @torch.inference_mode()
    def _next_token(self, prompts: list[list[int]]) -> torch.Tensor:
        """Log probabilities after each prompt, which follows the examples."""
        tokens, cache = torch.tensor(prompts, device=self.model.device), deepcopy(self.examples)
        cache.reorder_cache(torch.zeros_like(tokens[:, 0]))  # a copy for each prompt
        last = tokens.new_tensor([tokens.shape[1] - 1])  # a count would slice, which is slower
        logits = self.model(tokens, cache=cache, logits_to_keep=last).logits
        return logits[:, -1].float().log_softmax(1)

    def _tokens(self, question: KindQuestion) -> list[int]:
        return self.tokenizer.encode(question.text, add_special_tokens=False)
