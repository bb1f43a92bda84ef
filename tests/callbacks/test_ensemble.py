import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import conv2d, linear, nll_loss
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.functional.classification import multiclass_calibration_error

import lehr as library
from families import FAMILIES, prediction_arguments
from instrumented import MOONS, PLAIN, Fitted, fit, mlp, points, trainer_with
from lehr.callbacks import BatchEnsemble
from lehr.core.ensemble import Ensemble
from lehr.errors import InputError
from lehr.tasks.image import ImageClassifier
from lehr.tasks.image.data import Glyphs
from lehr.testing import check_contract
from support import record

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("undrawn")]

ENSEMBLE = "callbacks=[default,ensemble]"


def by_hand(network, member, images):
    """With the member's whole weights, W ∘ s rᵀ."""
    first, last = network[0], network[3]
    weights = [
        (layer.weight.movedim((0, 1), (-2, -1)) * layer.member_outputs[member].outer(layer.member_inputs[member]))
        for layer in (first, last)
    ]
    biases = [layer.bias * layer.member_outputs[member] + layer.member_biases[member] for layer in (first, last)]
    return linear(
        conv2d(images, weights[0].movedim((-2, -1), (0, 1)), biases[0]).relu().flatten(1), weights[1], biases[1]
    )


@pytest.fixture
def network():
    network = nn.Sequential(nn.Conv2d(2, 3, 3), nn.ReLU(), nn.Flatten(), nn.Linear(12, 5))
    Ensemble(network, members=3)
    for layer in (network[0], network[3]):
        assert set(layer.member_inputs.abs().unique().tolist()) == {1} and layer.member_outputs.unique().numel() == 2
        for name in ("inputs", "outputs", "biases"):
            getattr(layer, f"member_{name}").data.normal_()
    return network


def test_in_training_the_rows_are_dealt_out_to_members_with_rank_one_factors(network):
    images = torch.randn(7, 2, 4, 4)
    scores, first = network(images), Ensemble.of(network).first
    expected = [by_hand(network, (first + row) % 3, images[[row]]) for row in range(7)]
    torch.testing.assert_close(scores, torch.cat(expected))


def test_in_evaluation_it_gives_the_mean_of_the_members_probabilities_and_so_does_a_copy(network):
    images = torch.randn(7, 2, 4, 4)
    expected = torch.stack([by_hand(network, member, images).softmax(1) for member in range(3)]).mean(0)
    twin = copy.deepcopy(network).eval()
    torch.testing.assert_close(network.eval()(images).softmax(1), expected)
    nn.init.zeros_(network[0].member_inputs)
    torch.testing.assert_close(twin(images).softmax(1), expected)


def test_a_network_that_gives_probabilities_goes_on_giving_them():
    ensemble = Ensemble(network := nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 3), nn.Softmax(1)), members=2)
    torch.testing.assert_close(network.eval()(torch.randn(5, 4)), ensemble.latest.exp().mean(0))


def test_the_figures_are_those_of_the_members_predictions():
    module, data = Fitted(mlp(), lr=0.3), points(48)
    metrics = fit(module, data, BatchEnsemble(members=3), validates=True, max_epochs=3).callback_metrics
    inputs, labels = data.tensors
    module.eval()(inputs)
    members = Ensemble.of(module).latest.exp()
    guesses = members.argmax(2)
    differing = [(guesses[a] != guesses[b]).float().mean() for a, b in ((0, 1), (0, 2), (1, 2))]
    expected = {"val/ensemble/disagreement": sum(differing) / 3, "val/loss": nll_loss(members.mean(0).log(), labels)}
    for name, each in (("ensemble", [members.mean(0)]), ("member", members)):
        expected[f"val/{name}/nll"] = sum(nll_loss(p.log(), labels) for p in each) / len(each)
        expected[f"val/{name}/ece"] = sum(multiclass_calibration_error(p, labels, 3, 15) for p in each) / len(each)
        expected[f"val/{name}/accuracy"] = sum((p.argmax(1) == labels).float().mean() for p in each) / len(each)
    assert {name: float(metrics[name]) for name in expected} == pytest.approx(
        {name: float(value) for name, value in expected.items()}, abs=1e-5
    )
    assert metrics["val/ensemble/disagreement"] > 0 and metrics["val/ensemble/nll"] < metrics["val/member/nll"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "more", ["optimizer=muon monitor.metric=val/ensemble/nll", "trainer=ddp trainer.accelerator=cpu"]
)
def test_a_task_resumes_exactly_and_is_an_ensemble_wherever_it_is_opened(lehr, tmp_path, more):
    check_contract([*FAMILIES["image_classifier"](tmp_path), ENSEMBLE, *more.split()], tmp_path)
    metrics, images = record("alone")["metrics"], torch.rand(3, 1, 8, 8)
    assert metrics["test/loss"] == pytest.approx(metrics["test/ensemble/nll"])
    loaded = ImageClassifier.load_from_checkpoint("alone/checkpoints/best.ckpt").eval()
    torch.testing.assert_close(loaded(images), library.load("alone").model()(images))
    assert lehr("predict", "alone", *prediction_arguments("image_classifier")).out
    assert "cannot read a BatchEnsemble" in lehr.refuses("export", "alone", "out=out")


def test_each_validation_loader_has_its_own_figures():
    module, data = Fitted(mlp()), points()
    module.validation_step = lambda batch, batch_idx, dataloader_idx: module(batch[0])
    shifted = [DataLoader(TensorDataset(data.tensors[0], (data.tensors[1] + k) % 3), 8) for k in range(3)]
    (trainer := trainer_with(BatchEnsemble())).validate(module, shifted, verbose=False)
    assert sum(trainer.callback_metrics[f"val/ensemble/accuracy/loader_{k}"] for k in range(3)) == pytest.approx(1)


@pytest.mark.slow
def test_a_plain_module_resumes_exactly(tmp_path):
    check_contract([*MOONS, ENSEMBLE], tmp_path, [PLAIN])


@pytest.mark.slow
def test_layers_whose_rows_are_tokens_are_refused_with_those_that_would_do(lehr, tmp_path):
    text = [*FAMILIES["text_classifier"](tmp_path), ENSEMBLE, "logger=none", "trainer.max_steps=2", "run_dir=run"]
    assert "encoder.output" in lehr("train", *text, code=2).err.partition("`layers`")[2]
    lehr("train", *text, "callbacks.ensemble.layers=[encoder.output]")
    assert "test/ensemble/disagreement" in record()["metrics"]


@pytest.mark.slow
def test_what_is_no_classifier_is_refused(lehr, tiny):
    assert "no linear or convolutional layer" in lehr.refuses("train", *tiny, ENSEMBLE)
    with pytest.raises(InputError, match="must call that part, and get such scores"):
        fit(Fitted(mlp(classes=1), lambda z, y: (z[:, 0] - y).square().mean()), points(), BatchEnsemble(), max_steps=1)


@pytest.mark.slow
def test_its_metrics_can_be_monitored_only_in_a_run_that_has_it(lehr, tmp_path):
    train = ["train", *FAMILIES["image_classifier"](tmp_path), "trainer.max_steps=1", "logger=none", "run_dir=run"]
    assert "no such validation metric" in lehr.refuses(*train, "monitor.metric=val/member/nll")
    lehr(*train, ENSEMBLE, "monitor.metric=val/member/nll")
    assert "holds a run with another config" in lehr.refuses(*train)


class OwnEnsemble(BatchEnsemble):
    pass


@pytest.mark.slow
def test_a_run_that_monitored_a_subclasss_metric_opens_without_that_callback():
    data = Glyphs(count=72)
    model = ImageClassifier(data.splits.info, width=2, network="tanh")
    options = {"monitor": "val/ensemble/nll", "mode": "min", "max_steps": 2, "logger": False, "run_dir": "run"}
    run = library.fit(model, data, callbacks=[OwnEnsemble()], **options)
    torch.testing.assert_close(run.model().state_dict(), model.state_dict(), rtol=0, atol=0)
