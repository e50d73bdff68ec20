"""A tiny random chat model, made here: nothing is downloaded."""

import pytest
import torch

from tta4sr import InputError
from tta4sr.paper.key_interactions.llm import Llm
from tta4sr.paper.key_interactions.prompt import Question
from tta4sr.workflows.key_interactions import _folder_or_name


@pytest.fixture
def folder(tmp_path):
    transformers = pytest.importorskip("transformers", reason="needs the llm extra")
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = ["end", "?", *"abcdef0123456789"]
    splitter = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "?"))
    splitter.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, eos_token="end")
    tokenizer.chat_template = "{% for turn in messages %}{{ turn.content }} {% endfor %}"
    tokenizer.save_pretrained(tmp_path)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=len(words), num_hidden_layers=2, initializer_range=0.5, eos_token_id=0, **sizes
    )
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    return tmp_path


def load(folder):
    from tta4sr.paper.key_interactions.local_llm import LocalModel

    return LocalModel(Llm(str(folder), concurrency=4), torch.device("cpu"))


def test_padded_batches_reply_as_single_prompts_do(folder):
    local, replies = load(folder), {}
    titles = [("a b c", "d"), ("f", "e"), ("c c", "a"), ("b", "f e"), ("d",) * 9]
    questions = [Question(row, 4 + number) for number, row in enumerate(titles)]
    local.ask(questions, replies.__setitem__)
    for question in questions:
        prompt = torch.tensor([local._tokens(question)])
        made = local.model.generate(prompt, max_new_tokens=question.max_tokens, do_sample=False)
        made = made[0, prompt.shape[1] :]
        assert replies[question].text == local.tokenizer.decode(made, skip_special_tokens=True)
        assert replies[question].finished == (0 in made)
    assert len(set(replies.values())) > 2

    local.ask([long := Question(("a",) * 1000, 4)], replies.__setitem__)
    assert str(replies[long]) == "too_long"


def test_a_submitted_job_finds_a_relative_folder_in_its_home(tmp_path, monkeypatch):
    for name in "home/llm", "working_dir_files/upload":
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.setenv("TTA4SR_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "working_dir_files/upload")
    assert _folder_or_name("llm") == str(tmp_path / "home/llm")
    assert _folder_or_name("publisher/llm") == "publisher/llm"


def test_pickled_weights_are_refused(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="with safetensors weights"):
        load(folder)
