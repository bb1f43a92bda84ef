import gc
import os
import runpy
from pathlib import Path

# Before torch and wandb are imported. One thread a process, since the tests run side by side.
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "OMP_WAIT_POLICY": "passive"}
os.environ["OMP_NUM_THREADS"] = "1"
for variable in ("LEHR_DATA", "LEHR_CACHE"):
    if os.environ.get(variable):
        os.environ[variable] = os.path.abspath(os.environ[variable])  # noqa: PTH100
HURRY = Path(__file__).with_name("hurry")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HURRY), os.environ.get("PYTHONPATH")]))
runpy.run_path(str(HURRY / "sitecustomize.py"))

from lehr.startup import import_lightning  # noqa: E402

import_lightning()

import pytest  # noqa: E402
import torch  # noqa: E402
from hypothesis import settings  # noqa: E402

from lehr.files.locations import cache_home, data_home  # noqa: E402
from support import Command, write_graph  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test on published data counts as slow, so that the quick tests are the same with and without it."""
    for item in items:
        for name in [mark.args[0] for mark in item.iter_markers("needs_data")]:
            item.add_marker(pytest.mark.slow)
            item.add_marker(pytest.mark.skipif(not (data_home() / name).is_dir(), reason=f"LEHR_DATA has no {name}/"))


def pytest_collection_finish():
    """The collector would otherwise keep walking all that the tests have imported."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _own_folder_and_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    """Derived data goes to a temporary folder. Compiled kernels are shared, since they take long to make."""
    kernels, cache = cache_home() / "kernels", tmp_path_factory.mktemp("cache")
    kernels.mkdir(parents=True, exist_ok=True)
    (cache / "kernels").symlink_to(kernels)
    os.environ["LEHR_CACHE"] = str(cache)


@pytest.fixture
def undrawn(monkeypatch):
    """For tests that finish many runs and look at no picture. Drawing one can take longer than a tiny run's steps."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *arguments, **options: None)


@pytest.fixture
def lehr(capfd):
    return Command(capfd)


@pytest.fixture
def tiny(tmp_path):
    """Arguments of a TransE run that takes a fraction of a second, in ./run."""
    return [
        *("data=triples", f"data.path={write_graph(tmp_path / 'graph.tsv')}", "data.batch_size=32", "model.dim=8"),
        *("model.negatives=4", "trainer.max_steps=12", "trainer.val_check_interval=4", "trainer.log_every_n_steps=2"),
        *("logger=none", "run_dir=run"),
    ]
