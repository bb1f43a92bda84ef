import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import lehr as library
from lehr.tasks.text import MaskedLanguageModel, hub
from lehr.tasks.text.encoder import Encoder
from lehr.tasks.text.vocabulary import SpecialIds, load_tokenizer
from support import config, record, write_csv, write_labelled, write_text
from tasks.text.published import NATIVE, OTHERS, byte_level, sentence_piece, write_published

PAIRS = ["The cat sees the café.", "Nobody"], ["a river", "sees"]


@pytest.fixture
def masked():
    data = ["data=text", f"data.path={write_text('t.txt')}", "data.seq_len=32", "data.batch_size=4"]
    return ["model=bert", *data, "schedule@schedules.lr=constant", "logger=none", "trainer.max_steps=2"]


def assert_same_logits(run, peer, tokenizer_folder):
    from transformers import AutoTokenizer

    task, inputs = (
        library.load(run).model(),
        AutoTokenizer.from_pretrained(tokenizer_folder)(*PAIRS, padding=True, return_tensors="pt"),
    )
    is_real = inputs["attention_mask"].bool()
    assert inputs["input_ids"][0].tolist() == task.tokenizer.encode(PAIRS[0][0], PAIRS[1][0]).ids and not is_real.all()
    with torch.no_grad():
        ours = task(inputs["input_ids"], inputs.get("token_type_ids"), inputs["attention_mask"])
        torch.testing.assert_close(ours[is_real], peer(**inputs).logits[is_real], atol=1e-4, rtol=0)


def exported(lehr, run, out="out"):
    from transformers import AutoModelForMaskedLM

    lehr("export", run, f"out={out}")
    model, found = AutoModelForMaskedLM.from_pretrained(out, output_loading_info=True)
    assert not found["missing_keys"] and all("pooler" in key for key in found["unexpected_keys"])
    return model


@pytest.mark.slow
@pytest.mark.parametrize("kind", NATIVE + OTHERS)
def test_logits_equal_transformers_both_ways(lehr, masked, kind):
    peer = write_published(kind)
    lehr("train", *masked, "model.pretrained=published", "trainer.max_steps=0", "run_dir=before")
    lehr("train", *masked, "model.pretrained=published", "run_dir=after")
    shutil.rmtree("published")
    trained = exported(lehr, "after")
    assert_same_logits("before", peer, "out")
    assert_same_logits("after", trained, "out")
    assert not trained.get_input_embeddings().weight.equal(peer.get_input_embeddings().weight)
    task = MaskedLanguageModel.load_from_checkpoint("after/checkpoints/best.ckpt")
    assert isinstance(task.encoder, Encoder) == (kind in NATIVE)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["modernbert", "roberta", "distilbert"])
def test_a_model_from_scratch_is_exported_and_loaded_again(lehr, masked, architecture):
    sizes = ["model.width=16", "model.heads=2", "model.positions=200", "optimizer.lr=0.1"]
    lehr("train", *masked, *sizes, f"model.architecture={architecture}", "run_dir=run")
    assert_same_logits("run", exported(lehr, "run"), "out")
    lehr("train", *masked, "model.pretrained=out", "trainer.max_steps=0", "run_dir=again")
    assert record("again")["metrics"]["test/loss"] == record()["metrics"]["test/loss"]
    assert config("again")["model"] | {"pretrained": None, "vocab_size": None} == config()["model"]


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_a_model_without_a_head_keeps_its_pooler(lehr, masked, kind):
    from transformers import AutoModel

    peer = write_published(kind, auto="AutoModel")
    assert "no head that predicts words" in lehr("train", *masked, "model.pretrained=published", "run_dir=run").err
    exported(lehr, "run")
    torch.testing.assert_close(AutoModel.from_pretrained("out").pooler.state_dict(), peer.pooler.state_dict())


def test_a_checkpoint_from_before_poolers_were_kept_loads(lehr, masked):
    write_published("bert")
    lehr("train", *masked, "model.pretrained=published", "run_dir=run")
    task = library.load("run").model()
    task.load_state_dict({key: weight for key, weight in task.state_dict().items() if "pooler" not in key})
    task.export(Path())
    assert not [key for key in load_file("model.safetensors") if "pooler" in key]


def test_the_head_of_another_architecture_runs_at_masked_positions_only(lehr, masked):
    write_published("modernbert")
    lehr("train", *masked, "model.pretrained=published", "run_dir=run")
    task, rows = library.load("run").model(), []
    task.encoder.model.head.register_forward_hook(lambda module, inputs, output: rows.append(output.shape[:-1].numel()))
    task.losses(library.load("run").datamodule().splits.train[torch.arange(4)])
    assert rows == [task.batch_weight] and task.batch_weight < 4 * 32 / 3


@pytest.mark.slow
def test_what_does_not_fit_another_architecture_is_refused(lehr, masked, monkeypatch):
    write_published("mpnet")
    again = [*masked, "model.pretrained=published", "run_dir=run"]
    assert "model.layers cannot be set" in lehr.refuses("train", *again, "model.layers=1")
    assert "data.pack=false" in lehr.refuses("train", *again, "model.attend_across_documents=false")
    assert "64 positions" in lehr.refuses("train", *again, "data.seq_len=65")
    assert "modernbert" in lehr.refuses("train", *masked, "model.architecture=modern")
    weights = load_file("published/model.safetensors")
    save_file({key: weight for key, weight in weights.items() if "layer.1" not in key}, "published/model.safetensors")
    assert "lacks weights: mpnet.encoder.layer.1" in lehr.refuses("train", *again)
    settings = json.loads(Path("published/config.json").read_text())
    Path("published/config.json").write_text(json.dumps(settings | {"model_type": "gpt2"}))
    assert "cannot make a gpt2 model for MaskedLM" in lehr.refuses("train", *again)
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "lehr[transformers]" in lehr.refuses("train", *again)


@pytest.mark.slow
def test_a_run_is_a_published_model(lehr, masked):
    lehr("train", *masked, "model.width=16", "model.architecture=modernbert", "run_dir=first")
    data = ["data=labelled_text", f"data.path={write_labelled('l.csv')}", "logger=none", "trainer.max_steps=0"]
    lehr("train", "model=text_classifier", *data, "model.pretrained=first", "run_dir=second")
    first, second = (library.load(run).model() for run in ("first", "second"))
    assert first.tokenizer.get_vocab() == second.tokenizer.get_vocab()
    torch.testing.assert_close(first.encoder.blocks.state_dict(), second.encoder.blocks.state_dict(), atol=0, rtol=0)
    assert "not a run of model=bert" in lehr.refuses("train", *masked, "model.pretrained=second")


def test_a_tokenizer_without_its_json_is_converted():
    write_published("roberta")
    Path("published/tokenizer.json").unlink()
    byte_level().model.save("published")
    assert load_tokenizer(hub.Source("published")).encode(PAIRS[0][0]).ids == byte_level().encode(PAIRS[0][0]).ids


def test_of_two_spellings_the_special_one_counts():
    tokenizer = json.loads(byte_level().to_str())
    tokenizer["model"]["vocab"] |= {"[MASK]": 300, "[CLS]": 301}
    assert SpecialIds.of(type(byte_level()).from_str(json.dumps(tokenizer))) == (1, 3, 0, 2, 4)


@pytest.mark.slow
@pytest.mark.parametrize("make", [byte_level, sentence_piece, lambda: sentence_piece(split=False)])
def test_words_are_those_of_berts_tokenizer(lehr, masked, make):
    """But for its spaces, each stretch that is masked as one reads as one of BERT's words."""
    from tokenizers.pre_tokenizers import BertPreTokenizer

    text = "Nobody rebuilds unhappiness, often. The café (here) 你好世界 sees 12 cat3"
    text += " नमस्ते दुनिया।" * (make is byte_level)  # the others would not know these letters
    Path("t.txt").write_text(f"{text}\n" * 20)
    (tokenizer := make()).save("tokenizer.json")
    settings = ["data.tokenizer=tokenizer.json", "data.pack=false", "data.seq_len=128", "model.width=8"]
    lehr("train", *masked, *settings, "model.selection=word", "run_dir=run")
    batch = library.load("run").datamodule().splits.train[torch.arange(1)]
    starts, ids = batch.word_starts[0, 1:-1], batch.ids[0, 1:-1]
    words = [tokenizer.decode(word.tolist()).strip() for word in ids.tensor_split(starts.nonzero()[1:, 0])]
    assert words == [word for word, _ in BertPreTokenizer().pre_tokenize_str(text.replace("你好世界", "你 好 世 界"))]
    task = library.load("run").model()
    for _ in range(20):
        selected = task._encode(batch, task.masking, torch.rand(5, *batch.ids.shape))[2][1][0, 1:-1]
        assert (selected[1:] == selected[:-1])[~starts[1:]].all()


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_a_pair_is_pre_trained_as_its_tokenizer_joins_it(lehr, masked, kind):
    write_published(kind)
    write_csv("p.csv", [("a", "b"), *[("The cat", "a river"), ("cat " * 40, "sees")] * 20])
    pairs = ["data.path=p.csv", "data.field=a", "data.second_field=b"]
    lehr("train", *[each for each in masked if "path" not in each], *pairs, "model.pretrained=published", "run_dir=run")
    run = library.load("run")
    batch, tokenizer = run.datamodule().splits.train[torch.arange(2)], run.model().tokenizer
    tokenizer.enable_truncation(32)
    expected = [tokenizer.encode("The cat", "a river").ids, tokenizer.encode("cat " * 40, "sees").ids]
    assert [ids[is_real].tolist() for ids, is_real in zip(batch.ids, batch.documents > 0, strict=True)] == expected
