import gzip
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

from lehr.files.locations import data_home
from lehr.testing import check_contract
from support import ROOT, example, needs_data, record, write

FOLDER = ROOT / "examples/count_vae"


count_vae = example("count_vae")


def train(lehr, *arguments):
    lehr("train", "--config-dir", FOLDER, "model=count_vae", "seed=1", "logger=none", "run_dir=run", *arguments)
    return record()["metrics"]


@pytest.mark.parametrize("mean", [0.01, 3, 2000])
@pytest.mark.parametrize("shape", [0.1, 2, 500])
@pytest.mark.parametrize("lost", [1e-6, 0.3, 0.99])
def test_the_probabilities_are_those_of_scipy(count_vae, mean, shape, lost):
    x = np.array([0.0, 1, 2, 10, 3000])
    expected = np.log1p(-lost) + stats.nbinom.logpmf(x, shape, shape / (shape + mean))
    expected[0] = np.log(lost + np.exp(expected[0]))
    parameters = torch.tensor([mean, shape, lost / (1 - lost)], dtype=torch.float64).log()
    assert count_vae.zinb_log_prob(torch.tensor(x), *parameters).numpy() == pytest.approx(expected)


def test_extreme_parameters_give_finite_values_and_gradients(count_vae):
    parameters = torch.cartesian_prod(*[torch.tensor([-30.0, 30.0])] * 3).requires_grad_()
    values = count_vae.zinb_log_prob(torch.tensor([[0.0], [5.0]]), *parameters.T)
    values.sum().backward()
    assert values.isfinite().all() and parameters.grad.isfinite().all()


@pytest.mark.parametrize("corner", ["", '"",'], ids=["as R writes", "with a full header"])
def test_cells_are_matched_with_their_lines_by_name(count_vae, corner):
    Path("counts.csv.gz").write_bytes(gzip.compress(f'{corner}"a","b"\n"g1",1,2\n"g2",3,4\n"g3",5,6\n'.encode()))
    write("cells.csv", f'{corner}"line","depth"\n"b","B",12\n"c","C",0\n"a","A",9\n')
    counts, lines = count_vae.read("counts.csv.gz", "cells.csv", "line")
    assert counts.tolist() == [[1, 3, 5], [2, 4, 6]] and lines == ["A", "B"]


def test_counts_without_metadata_are_refused(count_vae):
    with pytest.raises(ValueError, match="both counts and metadata"):
        count_vae.CountVAE("counts.csv", None, "line", genes=10, latent=2)


@pytest.mark.slow
def test_the_codes_separate_the_simulated_lines(lehr):
    metrics = train(lehr, "trainer.max_epochs=12")
    assert metrics["test/accuracy"] > 0.9 and metrics["test/commonest_accuracy"] < 0.5
    assert Path("run/count_vae.png").is_file()


@needs_data("samples/single_cell")
def test_the_codes_separate_the_real_cell_lines(lehr):
    folder = data_home() / "samples/single_cell"
    files = f"model.counts={folder}/sc_celseq2.count.csv.gz", f"model.metadata={folder}/sc_celseq2.metadata.csv.gz"
    metrics = train(lehr, *files, "trainer.max_epochs=20")
    assert metrics["test/accuracy"] > 0.9 and metrics["test/commonest_accuracy"] < 0.55


@pytest.mark.slow
def test_the_contract(tmp_path):
    check_contract(["model=count_vae", "model.genes=10"], tmp_path, [FOLDER])


@pytest.mark.parametrize(
    ("counts", "cause"),
    [("g,a\ng1,NaN\n", "'g1' needs a whole count"), ("g;a\ng1;1\n", "with commas"), ("g,z\ng1,1\n", "the cell 'z'")],
)
def test_a_table_that_cannot_be_read_names_the_cause(count_vae, counts, cause):
    write("counts.csv", counts)
    write("cells.csv", "cell,line\n\na,A\n")
    with pytest.raises(ValueError, match=cause):
        count_vae.read("counts.csv", "cells.csv", "line")
