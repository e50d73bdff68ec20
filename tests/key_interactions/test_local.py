"""A tiny random language model, made here: nothing is downloaded."""

import json

import numpy as np
import pyarrow as pa
import pytest
import torch

from tests.key_interactions.conftest import read_labels, titled_dataset
from tta4sr import InputError, keys, storage
from tta4sr.paper.key_interactions.item_kinds import EXAMPLES, KindQuestion, most_typical
from tta4sr.paper.key_interactions.llm import Llm
from tta4sr.paper.key_interactions.prompt import Question
from tta4sr.workflows.key_interactions import _folder_or_name


@pytest.fixture
def folder(tmp_path):
    transformers = pytest.importorskip("transformers", reason="needs the llm extra")
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = ["?", *"abcdef", *(f"{n:02d}" for n in range(70))]
    splitter = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "?"))
    splitter.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=splitter).save_pretrained(tmp_path / "m")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=len(words),
        num_hidden_layers=2,
        initializer_range=0.5,
        max_position_embeddings=128,
        **sizes,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "m")
    return tmp_path / "m"


@pytest.fixture
def run(titled, folder, tmp_path):
    given = {"dataset": titled.dataset, "llm": folder, "out": tmp_path / "keys", "actors": 0}
    return lambda **changes: keys(**given | changes)


def fill_last_layer(folder, value):
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder)
    torch.nn.init.constant_(model.lm_head.weight, value)
    model.save_pretrained(folder)


def test_batches_after_the_shared_examples_score_as_whole_prompts_do(folder):
    from tta4sr.paper.key_interactions.local_llm import LocalModel

    local, replies = LocalModel(Llm(str(folder), concurrency=2), torch.device("cpu")), {}
    questions = [KindQuestion(title) for title in ["a b c", "d", "f", "c c a", "b", "f e", ""]]
    local.ask(questions, replies.__setitem__)

    def probabilities(question):
        prompt = local.tokenizer.encode(EXAMPLES) + local.tokenizer.encode(question.text)
        return local.model(torch.tensor([prompt])).logits[0, -1].softmax(0).detach().numpy()

    for question in questions:
        own, untitled = probabilities(question), probabilities(questions[-1])
        expected = (own**0.5 * np.log(own / untitled)).clip(min=0)
        expected[expected.argsort()[:-32]] = 0
        kind = json.loads(replies[question].text)
        found = [kind.get(str(token), 0) for token in range(len(own))]
        np.testing.assert_allclose(found, expected, atol=1e-3)
    assert len(set(replies.values())) == len(questions)


def test_the_keys_are_the_half_most_like_the_rest():
    hair, both, nails = {"hair": 2.0}, {"hair": 1.0, "skin": 1.0}, {"nails": 9.0}
    assert most_typical([nails, hair, {}, both, hair]) == [1, 4]
    assert most_typical([nails, hair]) == [0]  # the clearer
    assert most_typical([hair] * 3) == [2]


def test_the_same_items_are_key_in_any_order(run, tmp_path):
    random = np.random.default_rng(0)
    rows = [random.permutation(69)[:n].tolist() for n in random.integers(2, 12, 30)]
    rows += [random.permutation(row).tolist() for row in rows]
    manifest = run(dataset=titled_dataset(tmp_path, [[*row, 69] for row in rows]))
    assert manifest["counts"]["usable"] == 60 and manifest["selector"]["kind"] == "local"
    labels = read_labels(tmp_path / "keys")
    chosen = [{row[key] for key in labels[f"u{user}"]} for user, row in enumerate(rows)]
    assert chosen[:30] == chosen[30:]
    assert list(map(len, chosen)) == [len(row) // 2 for row in rows]


def test_each_title_is_read_once_and_a_rerun_loads_no_model(run, folder, tmp_path):
    run(max_users=5, concurrency=1)
    first = run(concurrency=1)
    assert len(storage.read_table(str(tmp_path / "keys/answers.parquet"))) == 70
    (folder / "model.safetensors").unlink()
    assert run()["fingerprint"] == first["fingerprint"]


def test_generated_answers_of_an_earlier_release_are_not_used(run, titled, folder, tmp_path):
    first = run()
    rows = []
    for history in titled.histories.values():
        asked = Question.about([f"Thing {item:02d}" for item in history[-50:]], 100, None)
        digest = storage.digest([str(folder), None, asked.messages, asked.max_tokens])
        rows.append({"question": digest, "text": "4, 2", "finished": True})
    storage.write_table(str(tmp_path / "keys/answers.parquet"), pa.Table.from_pylist(rows))
    assert run()["fingerprint"] == first["fingerprint"]


def test_a_title_past_the_context_costs_only_its_own_users(run, tmp_path):
    dataset = titled_dataset(tmp_path, [[0, 1, 2, 3], [1, 2, 3, 0]], ["a " * 200, *"bcd"])
    counts = run(dataset=dataset, title_length=1000)["counts"]
    assert counts == {"asked": 2, "usable": 1, "unusable": {"too_long": 1}}


@pytest.mark.parametrize(("value", "cause"), [(0, "ignore the titles"), (torch.nan, "gives NaN")])
def test_a_model_whose_logits_say_nothing_is_refused(run, folder, tmp_path, value, cause):
    fill_last_layer(folder, value)
    with pytest.raises(InputError, match=cause):
        run()
    assert not (tmp_path / "keys").exists()


def test_a_submitted_job_finds_a_relative_folder_in_its_home(tmp_path, monkeypatch):
    for name in "home/llm", "working_dir_files/upload":
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.setenv("TTA4SR_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "working_dir_files/upload")
    assert _folder_or_name("llm") == str(tmp_path / "home/llm")
    assert _folder_or_name("publisher/llm") == "publisher/llm"


def test_pickled_weights_are_refused(run, folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="with safetensors weights"):
        run()
