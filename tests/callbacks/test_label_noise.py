import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset, default_collate

import lehr as library
from families import FAMILIES
from instrumented import MOONS, PLAIN, Fitted, fit, mlp, points
from lehr.callbacks import LabelNoise
from lehr.core.examples import fields_of, input_field, label_field, with_field
from lehr.errors import InputError
from lehr.testing import check_contract
from support import logged

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("undrawn")]

NOISY = "callbacks=[default,label_noise]"


def transitions(noise):
    """The shares of each true class's examples that training saw with each label."""
    module, data = Fitted(mlp()), points(6000)
    fit(module, data, noise, batch_size=6000, max_epochs=2)
    (inputs, given), (_, again) = module.batches
    assert torch.equal(given, again) and torch.equal(inputs, data.tensors[0])
    assert torch.equal(data.tensors[1], torch.arange(6000) % 3)
    return (3 * data.tensors[1] + given).bincount(minlength=9).view(3, 3) / 2000


def test_exactly_the_share_is_flipped_evenly_and_for_good():
    found = transitions(LabelNoise(0.4))
    assert float(found.trace()) == pytest.approx(3 * 0.6)
    torch.testing.assert_close(found, 0.2 + 0.4 * torch.eye(3), atol=0.035, rtol=0)


def test_a_matrix_gives_each_class_its_row():
    matrix = [[0.7, 0.3, 0.0], [0.0, 1.0, 0.0], [0.5, 0.0, 0.5]]
    torch.testing.assert_close(transitions(LabelNoise(matrix=matrix)), torch.tensor(matrix), atol=0.035, rtol=0)


@pytest.mark.parametrize(("sees", "memorised"), [("its number", 12), ("its class", 0)])
def test_a_table_memorises_every_wrong_label_and_a_model_of_the_class_none(sees, memorised):
    labels = torch.arange(60) % 3
    data = TensorDataset(torch.arange(60) if sees == "its number" else labels, labels)
    module = Fitted(nn.Embedding(60, 3), lr=20.0 if memorised else 3.0)
    metrics = fit(
        module, data, LabelNoise(), batch_size=60, validates=True, max_epochs=40, check_val_every_n_epoch=40
    ).callback_metrics
    found = [float(metrics[f"label_noise/{name}"]) for name in ("wrong", "memorised", "corrected", "memorised_share")]
    assert found == [12, memorised, 12 - memorised, memorised / 12]


@pytest.mark.slow
def test_texts_keep_their_own_flipped_labels_though_a_batch_is_sorted(lehr, tmp_path):
    lehr("train", *FAMILIES["text_classifier"](tmp_path), "trainer.max_steps=1", "logger=none", "run_dir=run")
    run, noise, seen = library.load("run"), LabelNoise(0.5), []
    data, model = run.datamodule(), run.model().train()
    model.on_train_batch_start = lambda batch, _: seen.append(batch)
    library.fit(model, data, callbacks=[noise], logger=False, max_epochs=1)
    assert torch.equal(noise.true, data.splits.train.targets) and (noise.true != noise.given).sum() == 24
    assert len(seen) == 8 and all(torch.equal(batch.targets, noise.given[batch.texts.numbers]) for batch in seen)


def test_a_collate_that_sorts_and_renumbers_and_a_sampler_that_holds_out_are_respected():
    def collate(items):
        inputs, labels = default_collate(sorted(items, key=lambda item: float(item[0][0])))
        return inputs, labels - 1

    inputs, module = torch.arange(60.0)[:, None].expand(-1, 4), Fitted(mlp())
    data, sampler = TensorDataset(inputs, 1 + torch.arange(60) % 3), SubsetRandomSampler(range(30))
    fit(module, DataLoader(data, 30, sampler=sampler, collate_fn=collate), LabelNoise(0.2), max_epochs=1)
    given = module.batches[0][1]
    assert (given != torch.arange(30) % 3).sum() == 6 and set(given.tolist()) == {0, 1, 2}


@pytest.mark.slow
def test_it_resumes_exactly_with_workers_and_two_ranks(tmp_path):
    more = ["data.num_workers=1", "trainer=ddp", "trainer.accelerator=cpu"]
    check_contract([*FAMILIES["image_classifier"](tmp_path), NOISY, *more], tmp_path)
    assert logged("alone", "label_noise/wrong")[4] == round(0.2 * 36)


@pytest.mark.slow
def test_a_plain_module_resumes_exactly(tmp_path):
    check_contract([*MOONS, NOISY], tmp_path, [PLAIN])


@pytest.mark.parametrize("batch", [(7, 1), [7, 1], {"label": 1, "image": 7}])
def test_inputs_and_labels_are_found_in_the_usual_batches(batch):
    changed = with_field(batch, label_field(batch, None), 2)
    assert type(changed) is type(batch) and fields_of(changed)[input_field(batch, None)] == 7
    assert sorted(fields_of(changed).values()) == [2, 7]


def test_what_cannot_be_meant_is_refused(lehr, tiny):
    assert "row 1 needs" in lehr.refuses("train", *tiny, NOISY, "callbacks.label_noise.matrix=[[1,0],[0.5,0.4]]")
    assert "finds no labels" in lehr("train", *tiny, NOISY, code=2).err
    with pytest.raises(InputError, match="2 rows, and the training labels have 3 classes"):
        fit(Fitted(mlp()), points(), LabelNoise(matrix=[[1, 0], [0, 1]]), max_steps=1)
    with pytest.raises(InputError, match="whose parts are 0, 1, 2"):
        fit(Fitted(mlp()), TensorDataset(*points().tensors, torch.arange(24)), LabelNoise(), max_steps=1)
