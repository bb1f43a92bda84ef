import json
import shutil
from pathlib import Path

import pytest
import torch
from pytorch_lightning.trainer.connectors import data_connector
from safetensors.torch import load_file, save_file
from torch.utils.flop_counter import FlopCounterMode

from families import FAMILIES
from lehr.config import Catalog, compose
from lehr.errors import InputError
from lehr.files.locations import data_home
from lehr.nn import transformer
from lehr.storage.folder import RunFolder
from lehr.tasks.text import hub, vocabulary_loss
from lehr.training.assembly import assemble
from lehr.training.stored import load_task
from support import logged, needs_data, record, write_text

TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"


@pytest.fixture
def small(tmp_path):
    return [*FAMILIES["bert"](tmp_path), "trainer.max_steps=4", "logger=none", "run_dir=run"]


@pytest.fixture
def published():
    try:
        hub.Source(TINY_BERT).require("model.safetensors")
    except InputError:
        pytest.skip("the Hugging Face hub cannot be reached")
    return TINY_BERT


def test_a_run_warns_of_nothing(lehr, small):
    data_connector.warning_cache.clear()  # Lightning says each thing once in a process
    assert "warning:" not in lehr("train", *small).err


def assert_logits_equal_transformers(run, name):
    from transformers import AutoTokenizer, BertForMaskedLM

    task = load_task(RunFolder(run), Catalog())
    texts = ["The [MASK] sees the Café.", "Nobody rebuilds"], ["a river", "the cat [MASK]"]
    inputs = AutoTokenizer.from_pretrained(name)(*texts, padding=True, return_tensors="pt")
    assert inputs["input_ids"][0].tolist()[:9] == task.tokenizer.encode(texts[0][0], texts[1][0]).ids[:9]
    is_real = inputs["attention_mask"].bool()
    assert not is_real.all()
    with torch.no_grad():
        features = task.encoder(inputs["input_ids"], inputs["token_type_ids"], is_real[:, None, None], is_real)
        expected = BertForMaskedLM.from_pretrained(name)(**inputs).logits[is_real]
        torch.testing.assert_close(task.encoder.logits(features), expected, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_logits_equal_transformers_before_and_after_training(lehr, published, monkeypatch):
    common = [
        "model=bert",
        f"model.pretrained={published}",
        "data=text",
        f"data.path={write_text('t.txt')}",
        "logger=none",
    ]
    lehr("train", *common, "trainer.max_steps=0", "run_dir=before")
    assert_logits_equal_transformers("before", published)
    lehr("train", *common, "trainer.max_steps=3", "schedule@schedules.lr=constant", "run_dir=after")
    monkeypatch.setattr(hub.Source, "_first_of", None)  # from here on, nothing may need the hub
    lehr("export", "after", "out=out")
    assert_logits_equal_transformers("after", "out")
    assert lehr("eval", "after", "--json").json()["test/loss"] == record("after")["metrics"]["test/loss"]
    lehr("resume", "after", "trainer.max_steps=4")
    found = lehr("predict", "before", "text='The river flows into the [MASK].'", "k=5", "--json").json()
    assert {"sea", "river", "lake"} & {row["label"] for row in found}


@needs_data("samples")
def test_the_published_model_gives_its_known_answer(lehr, published):
    Path("d").mkdir()
    write_text("d/train.txt")
    shutil.copy(data_home() / "samples/wiki.test.raw", "d")
    data = ["data=text", "data.path=d", "data.eval_blocks=64"]
    lehr(
        "train",
        "model=bert",
        f"model.pretrained={published}",
        *data,
        "trainer.max_steps=0",
        "logger=none",
        "run_dir=run",
    )
    assert record()["metrics"]["test/loss"] == pytest.approx(3.98, abs=2 * 0.09)
    assert record()["metrics"]["test/accuracy"] == pytest.approx(0.355, abs=2 * 0.012)


@pytest.mark.slow
def test_the_fill_mask_pipeline_agrees_with_predict(lehr, small):
    from transformers import pipeline

    lehr("train", *small)
    lehr("export", "run", "out=out")
    assert_logits_equal_transformers("run", "out")
    ours = lehr("predict", "run", "text=The café, [MASK].", "k=3", "--json").json()
    theirs = pipeline("fill-mask", model="out")("The café, [MASK].", top_k=3)
    assert [(row["label"], row["score"]) for row in ours] == [
        (r["token_str"], pytest.approx(r["score"], 1e-4)) for r in theirs
    ]


def test_the_in_place_loss_equals_its_twin(monkeypatch):
    monkeypatch.setattr(vocabulary_loss, "_LOGITS_AT_ONCE", 200)
    inputs, targets = (
        [torch.randn(*shape, requires_grad=True) for shape in ((11, 6), (50, 6), (50,))],
        torch.randint(50, (11,)),
    )
    results = [loss(*inputs, targets) for loss in (vocabulary_loss.summed_loss, vocabulary_loss.plain_summed_loss)]
    torch.testing.assert_close(*[(total, torch.autograd.grad(total / 3, inputs)) for total in results])


@pytest.mark.slow
def test_evaluation_is_the_same_for_every_run_and_batch_size(lehr, small):
    lehr("train", *small, "data.test_fraction=0.4")
    lehr(
        "train", *small, "data.test_fraction=0.4", "seed=1", "model.mask_rate=0.5", "model.selection=span", "run_dir=b"
    )
    assert record("b")["metrics"]["test/baseline_loss"] == record()["metrics"]["test/baseline_loss"]
    expected = {name: value for name, value in record()["metrics"].items() if name.startswith("test/")}
    assert lehr("eval", "run", "data.eval_batch_size=1", "--json").json() == pytest.approx(expected, rel=1e-5)


def test_training_masks_are_fresh_and_attention_can_stay_within_documents(small):
    for across in (True, False):
        assembly = assemble(compose([*small, f"model.attend_across_documents={across}"], Catalog()), Catalog())
        task, batch = assembly.task.eval(), assembly.data.splits.train[torch.arange(8)]
        assert task.losses(batch)["loss"] != task.losses(batch)["loss"]
        changed = batch._replace(ids=batch.ids.where((batch.documents < 2) | (batch.ids < 5), 9))
        (first, _, (_, selected)), (second, *_) = map(task._encode_for_evaluation, (batch, changed))
        in_first_document = batch.documents[selected] == 1
        assert first[in_first_document].equal(second[in_first_document]) != across


def test_a_corpus_shorter_than_a_block_trains(lehr, small):
    Path("text.txt").write_text("the cat the cat")
    lehr("train", *small, "trainer.log_every_n_steps=1", "schedule@schedules.mask_rate=linear")
    assert len(logged(key="train/loss")) == 4 and Path("run/media/examples.csv").exists()


@pytest.mark.slow
def test_the_validation_loss_falls_on_pythons_documentation(lehr):
    lehr(
        "train",
        "model=bert",
        "trainer.max_steps=60",
        "trainer.val_check_interval=20",
        "model.width=32",
        "model.head_start=false",
        "schedules.lr.warmup_steps=5",
        "logger=none",
        "run_dir=run",
    )
    losses = list(logged(key="val/loss").values())
    assert losses[0] > losses[1] > losses[2]


def test_eval_tests_another_file_whole(lehr, small):
    lehr("train", *small)
    Path("other.txt").write_text("river\n")
    assert "0 training, 0 validation and 1 test" in lehr("eval", "run", "data.path=other.txt").err


@pytest.mark.slow
def test_bad_input(lehr, small):
    assert "16 positions" in lehr.refuses("train", *small, "data.seq_len=17")
    assert "multiple of model.heads" in lehr.refuses("train", *small, "model.heads=3")
    assert "more than 1" in lehr.refuses("train", *small, "model.random_share=0.3")
    assert "data.second_field" in lehr.refuses("train", *small, "model.second_segment_only=true")
    assert "./nowhere" in lehr.refuses("train", *small, "model.pretrained=./nowhere")
    assert "banking77_text, python_docs, text, wikitext2" in lehr.refuses("train", "model=bert", "data=umls")
    lehr("train", *small)
    assert "no [MASK]" in lehr.refuses("predict", "run", "text=the cat")
    assert "16 positions" in lehr.refuses("predict", "run", "text=" + "cat " * 20 + "[MASK]")


@pytest.mark.slow
def test_a_checkpoint_is_loaded_strictly(lehr, small):
    lehr("train", *small)
    lehr("export", "run", "out=out")
    again = [*small, "model.pretrained=out", "trainer.max_steps=0", "run_dir=run2"]
    weights, settings = load_file("out/model.safetensors"), json.loads(Path("out/config.json").read_text())
    for changed, message in [
        ({k: v for k, v in weights.items() if k != "cls.predictions.bias"}, "lacks weights: cls.predictions.bias"),
        (weights | {"classifier.weight": torch.zeros(1)}, "unused weights: classifier.weight"),
        (weights | {"cls.predictions.decoder.bias": weights["cls.predictions.bias"] + 1}, "not tied"),
        (weights | {"cls.predictions.bias": torch.zeros(1)}, "but the model needs"),
    ]:
        save_file(changed, "out/model.safetensors")
        assert message in lehr.refuses("train", *again)
    save_file(weights | {"bert.pooler.dense.bias": torch.zeros(1)}, "out/model.safetensors")
    assert "out has 1" in lehr.refuses("train", *again, "model.heads=2")
    assert "does not fit" in lehr.refuses("train", *again, "data.tokenizer=null", "data.vocab_size=50")
    Path("out/config.json").write_text(json.dumps(settings | {"model_type": "roberta"}))
    assert "lacks weights: roberta.embeddings" in lehr.refuses(
        "train", *again, "model.positions=null", "data.seq_len=8"
    )
    Path("out/config.json").write_text(json.dumps(settings))
    lehr("train", *again)
    assert record("run2")["metrics"]["test/loss"] == record()["metrics"]["test/loss"]


def test_the_recipe_leaves_the_shape_to_a_published_model():
    shapes = [
        compose(["experiment=bert_wikitext2", f"model.pretrained={name}"], Catalog())["model"]
        for name in ("null", "a/b")
    ]
    assert [(each["architecture"], each["layers"]) for each in shapes] == [("modernbert", 4), (None, None)]


def test_a_large_block_recomputes_its_activation_alone_with_the_same_gradients(monkeypatch):
    block, states, results = transformer.Block(8, 2, 16, 0.0, False), torch.randn(3, 5, 8), []
    for least in (2**22, 1):
        monkeypatch.setattr(transformer, "_WORTH_RECOMPUTING", least)
        with FlopCounterMode(display=False) as counter:
            gradients = torch.autograd.grad(block(states).sin().sum(), list(block.parameters()))
        results.append((gradients, counter.get_total_flops()))
    torch.testing.assert_close(*results, atol=0, rtol=0)
