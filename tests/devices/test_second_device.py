"""Every model on the simulated device: no mix-up, the CPU's figures, one wait a step, and bounded memory."""

from pathlib import Path
from unittest import mock

import pytest
import torch

import simulated_device
from families import FAMILIES
from lehr.cli import main
from lehr.tasks.graph import TransE, distances
from lehr.tasks.graph.graph import Graph
from lehr.testing import check_contract
from simulated_device import NAME
from support import logged, record

CONF = Path(__file__).with_name("conf")
SHORT = ["trainer.max_steps=8", "trainer.val_check_interval=6", "trainer.log_every_n_steps=4", "logger=none"]
INSTRUMENTS = (
    "optimizer=adahessian optimizer.lr=0.001 optimizer.eps=0.1 "
    "callbacks=[default,curvature,ema,gradient_noise,quantization] "
    "callbacks.curvature.max_probes=2 callbacks.curvature.eigenvalue_iterations=2"
)
VARIANTS = [
    "transe model.shared_negatives=true model.filter_negatives=true model.side_choice=bernoulli model.unit_norm=true",
    "transe model.p=2 model.loss=cross_entropy model.shared_negatives=true model.reciprocal=true optimizer=adagrad",
    "transe model.loss=margin model.anchor_negative=true optimizer=sgd trainer.gradient_clip_val=0.01",
    f"transe model.shared_negatives=true {INSTRUMENTS}",
    "complex model.reciprocal=false model.relation_prediction=0.5 model.filter_negatives=true",
    "complex model.hard_negatives=4 model.negatives=12",
    "rotate model.p=1 model.n3=0.1 model.relation_prediction=0.5",
    "tucker model.reciprocal=false model.relation_prediction=0.5 model.shared_negatives=false",
    "bert model.selection=span model.word_dropout=0.1 model.attend_across_documents=false "
    "trainer.accumulate_grad_batches=2",
    "bert model.architecture=modernbert optimizer=muon",
    "text_classifier model.architecture=modernbert model.pooling=first data.kind=multiple",
    "vqvae model.quantizer=fsq",
    "vqvae model.quantizer=gradient",
    "vq_transformer data.noise=gaussian model.condition=low_resolution",
    "maskgit model.condition=sparse model.guidance=2",
]


@pytest.fixture(scope="module")
def on_device():
    with simulated_device.process() as call:
        yield call


def trained_on_both(on_device, lehr, case):
    """The waits of the steps that neither begin nor end the run, nor validate; once the figures have been compared."""
    family, *options = case.split()
    arguments = ["train", *FAMILIES[family](Path.cwd()), *SHORT, *options]
    code, seen = on_device(lambda: main([*arguments, "run_dir=run", "trainer=simulated", "-cd", str(CONF)]))
    assert code == 0
    lehr(*arguments, "run_dir=cpu", "trainer=cpu")
    assert record()["metrics"] == pytest.approx(record("cpu")["metrics"], rel=1e-3, abs=1e-4)
    for key in ("train/loss", "train/gradient_norm"):
        assert logged(key=key) == pytest.approx(logged("cpu", key), rel=1e-3)
    return {step: seen.steps[step] for step in (2, 3, 4, 5, 7)}


@pytest.mark.slow
@pytest.mark.parametrize("case", [*FAMILIES, *VARIANTS])
def test_a_model_gives_the_cpus_figures_and_a_step_waits_once(on_device, lehr, case):
    waits = trained_on_both(on_device, lehr, case)
    optimizers = 1 + (case == "vqgan")
    assert len(waits.pop(4)) <= optimizers + 1 + ("quantization" in case), (
        "a line of the log reads its figures together"
    )
    assert all(len(step) == optimizers for step in waits.values()), waits


@pytest.mark.slow
@pytest.mark.parametrize(
    "instruments",
    ["privacy] callbacks.privacy.accountant=rdp", "ensemble,label_noise,input_noise,prioritised]"],
    ids=["privacy", "the others"],
)
def test_the_instruments_that_change_batches_give_the_cpus_figures(on_device, lehr, instruments):
    trained_on_both(on_device, lehr, f"image_classifier callbacks=[default,{instruments}")


@pytest.mark.slow
def test_sparse_updates_also_wait_for_their_numbers_of_rows(on_device, lehr):
    waits = trained_on_both(on_device, lehr, "transe model.sparse=true model.unit_norm=true")
    assert [wait.split()[0] for wait in waits[3]] == ["_unique2", "_coalesce", "_coalesce", "_to_copy"]


@pytest.mark.slow
def test_a_run_on_the_device_resumes_exactly(on_device, tmp_path):
    arguments = [*FAMILIES["transe"](tmp_path), "trainer=simulated", "callbacks=[default,ema]"]
    on_device(lambda: check_contract(arguments, tmp_path, [CONF]))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x: x + torch.ones(4), "one device"),
        (lambda x: x.double(), "no float64"),
        (lambda x: x.numpy(), "numpy"),
        (lambda x: x.histc(), "deterministic"),
    ],
)
def test_the_device_refuses_what_a_gpu_does(on_device, fault, message):
    def attempt():
        torch.set_deterministic_debug_mode("error")
        fault(torch.ones(4, device=NAME))

    with pytest.raises((RuntimeError, TypeError), match=message):
        on_device(attempt)


def test_the_device_counts_each_kind_of_wait(on_device):
    def waiting():
        x = torch.ones(4, device=NAME)
        (x * torch.tensor(2.0)).sum(), torch.ones(4).to(NAME, non_blocking=True)  # these do not
        float(x[0]), x.tolist(), x.nonzero(), x[x > 0], torch.tensor([1], device=NAME), bool(x.all())

    assert len(on_device(waiting)[1].waits) == 6


@pytest.mark.parametrize(("p", "is_shared"), [(1, True), (1, False), (2, False)])
@pytest.mark.parametrize("limit", [64, 1024])
def test_scores_come_in_pieces_with_both_derivatives_right(on_device, p, is_shared, limit):
    queries, table = torch.randn(12, 8), torch.randn(20, 8)
    candidates = torch.arange(20).expand(12, -1) if is_shared else torch.randint(20, (12, 20))

    def derivatives(distance, *given):
        inputs = [each.requires_grad_() for each in given]
        found = distance(*inputs)
        first = torch.autograd.grad(found.sin().sum(), inputs, create_graph=True)
        second = torch.autograd.grad(sum(part.square().sum() for part in first), inputs)
        return [each.detach().cpu() for each in (found, *first, *second)]

    def in_pieces():
        def distance(q, t):
            return distances.all_distances(q, t, p) if is_shared else distances.distances(q, t, candidates.to(NAME), p)

        with mock.patch.object(distances, "_MOST_DIFFERENCES_AT_ONCE", limit):
            return derivatives(distance, queries.to(NAME), table.to(NAME))

    found, seen = on_device(in_pieces)
    expected = derivatives(lambda q, t: (q[:, None] - t[candidates]).norm(p, 2), queries, table)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)
    assert seen.largest <= max(4 * limit, candidates.nbytes) < 4 * 12 * 20 * 8


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_step_keeps_no_differences_for_its_backward_pass(on_device, is_shared):
    def kept():
        triples, sizes = torch.randint(100, (64, 3)) * torch.tensor([1, 0, 1]), []
        model = TransE(Graph([""] * 100, [""], *[triples] * 3), dim=64, negatives=100, shared_negatives=is_shared)
        note = torch.autograd.graph.saved_tensors_hooks(lambda x: (sizes.append(x.numel()), x)[1], lambda x: x)
        with mock.patch.object(distances, "_MOST_DIFFERENCES_AT_ONCE", 2**15), note:
            model.to(NAME).losses(triples.to(NAME))
        return sum(sizes)

    assert on_device(kept)[0] < 64 * 100 * 64 / 4


@pytest.mark.slow
def test_ranking_never_holds_a_whole_batchs_scores(on_device):
    triples = torch.randint(50_000, (256, 3)) * torch.tensor([1, 0, 1])
    model = TransE(Graph([""] * 50_000, [""], *[triples] * 3), dim=2)
    found, seen = on_device(lambda: torch.no_grad()(model.to(NAME).tally)(triples.to(NAME)))
    torch.testing.assert_close(found, model.tally(triples), rtol=1e-4, atol=0)
    assert seen.largest <= 4 * 2**23 < 4 * 512 * 50_000
