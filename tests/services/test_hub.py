"""Hugging Face's real client, against a mock hub whose models transformers wrote."""

import importlib
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import huggingface_hub
import pytest
import torch
import yaml
from safetensors.torch import load_file

from lehr.testing import stopping_at
from services.mock_hub import NAME, TOKEN, MockHub
from support import checkpoint, config, record, write, write_text

LETTERS = "abcdefghijklmnopqrstuvwxyz"
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *".,", *LETTERS, *(f"##{letter}" for letter in LETTERS)]


def write_model(folder, tokens=TOKENS, width=8, **saving):
    from transformers import BertConfig, BertForMaskedLM

    sizes = {"hidden_size": width, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    model = BertForMaskedLM(BertConfig(vocab_size=len(tokens), max_position_embeddings=32, **sizes))
    model.save_pretrained(folder, **saving)
    write(f"{folder}/vocab.txt", "\n".join(tokens) + "\n")
    return model


@pytest.fixture(autouse=True, scope="module")
def _clients_imported():
    """Imported under the mock, they would keep its address and its cache for the tests that come later."""
    for module in ("huggingface_hub.hf_api", "transformers.models.bert.modeling_bert"):
        importlib.import_module(module)


@pytest.fixture(autouse=True)
def hub(_no_account_and_no_other_host, monkeypatch):
    """The client reads its variables and its proxies once, and waits for up to half a minute between its attempts."""
    constants = huggingface_hub.constants
    with MockHub() as hub, mock.patch.dict(vars(constants)):
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):  # for a loaded machine
            monkeypatch.setenv(name, "120")
        importlib.reload(constants)
        huggingface_hub.close_session()
        for module in ("file_download", "utils._http"):
            module = importlib.import_module(f"huggingface_hub.{module}")
            monkeypatch.setattr(module, "time", SimpleNamespace(**vars(module.time) | {"sleep": lambda seconds: None}))
        write_model("first")
        hub.first = hub.publish("first")
        yield hub
        huggingface_hub.close_session()


@pytest.fixture
def command():
    data = ["data=text", f"data.path={write_text('t.txt')}", "data.seq_len=16", "data.batch_size=4"]
    return [
        "train",
        "model=bert",
        f"model.pretrained={NAME}",
        *data,
        "trainer.max_steps=4",
        "logger=none",
        "run_dir=run",
    ]


def refusal(lehr, *arguments):
    """Its last lines, after the client's own on each attempt."""
    message = lehr(*arguments, code=2).err
    assert "Traceback" not in message and not Path("run").exists()
    return message[message.index("error: ") :]


def forget_downloads():
    shutil.rmtree(huggingface_hub.constants.HF_HUB_CACHE)


def exported(lehr, run):
    lehr("export", run, f"out={run}-out")
    return load_file(f"{run}-out/model.safetensors")


@pytest.mark.slow
def test_each_refusal_of_the_hub_has_its_own_message(lehr, command, hub, monkeypatch):
    assert "lab/other is neither a model's folder nor a model on" in refusal(
        lehr, *command, "model.pretrained=lab/other"
    )
    assert f"{NAME} has no revision v9" in refusal(lehr, *command, "model.revision=v9")
    for hub.status, message in ((500, "(HTTP 500). Try again later"), (429, "(HTTP 429)"), (403, "Check your token")):
        assert message in refusal(lehr, *command)
    hub.status, hub.is_gated = None, True
    assert f"is gated. Ask for access at {hub.url}/{NAME}" in refusal(lehr, *command)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    lehr(*command)


def test_a_mirrors_bare_404_means_that_a_file_is_missing(lehr, command, hub):
    hub.is_mirror = True
    assert "warning:" not in lehr(*command, "run_dir=found").err
    assert record("found")["data"]["vocabulary"] == len(TOKENS)
    forget_downloads()
    hub.status = 404
    assert f"cannot find config.json for {NAME} on {hub.url}" in refusal(lehr, *command)


@pytest.mark.slow
def test_without_a_connection_only_what_was_downloaded_serves(lehr, command, hub, monkeypatch):
    lehr(*command, "run_dir=before")
    hub.close()
    assert "hub" not in lehr(*command, "run_dir=after").err.replace(str(Path.cwd()), "")
    forget_downloads()
    assert f"cannot reach {hub.url} (" in refusal(lehr, *command)
    told = refusal(lehr, *command, f"model.revision=main@{hub.first}")
    assert f"`hf download {NAME} --revision {hub.first}`" in told
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert "(HF_HUB_OFFLINE is set)" in refusal(lehr, *command)
    lehr("resume", "after", "trainer.max_steps=5")
    lehr("eval", "after")
    lehr("predict", "after", "text=a [MASK]")


@pytest.mark.slow
def test_a_cut_download_is_named_and_leaves_nothing_behind(lehr, command, hub):
    hub.cuts = {"model.safetensors": 100}
    assert f"the download of model.safetensors of {NAME} broke off" in refusal(lehr, *command)
    hub.cuts = {"model.safetensors": 1}
    lehr(*command, "trainer.max_steps=0")
    torch.testing.assert_close(exported(lehr, "run"), load_file("first/model.safetensors"), rtol=0, atol=0)


def test_a_cache_that_cannot_be_written_is_named(lehr, command):
    write(huggingface_hub.constants.HF_HUB_CACHE, "a file, where a folder should be")
    assert "Set HF_HOME" in refusal(lehr, *command)


@pytest.mark.parametrize("name", [NAME, "sharded"])
def test_a_sharded_checkpoint_loads(lehr, command, hub, name):
    weights = write_model("sharded", max_shard_size="2KB").state_dict()
    shards = sorted(Path("sharded").glob("model-*.safetensors"))
    assert len(shards) > 2
    shards[1].rename("kept")
    hub.publish("sharded")
    assert f"cannot find {shards[1].name}" in refusal(lehr, *command, f"model.pretrained={name}")
    Path("kept").rename(shards[1])
    hub.publish("sharded", "whole")
    lehr(*command, f"model.pretrained={name}", "trainer.max_steps=0", *["model.revision=whole"] * (name == NAME))
    assert all(weight.equal(weights[key]) for key, weight in exported(lehr, "run").items())


def test_an_index_may_name_only_files_beside_it(lehr, command):
    write_model("sharded", max_shard_size="2KB")
    write("sharded/model.safetensors.index.json", '{"weight_map": {"a": "../first/model.safetensors"}}')
    assert "its weight_map must name a file beside it" in refusal(lehr, *command, "model.pretrained=sharded")


@pytest.mark.slow
def test_a_revision_gives_the_weights_and_the_tokenizer_and_is_recorded(lehr, command, hub):
    write_model("second", tokens=[*TOKENS, "river"], width=12)
    second = hub.publish("second", "v2")
    for run, revision, recorded, folder in [
        ("default", "null", hub.first, "first"),
        ("tag", "v2", f"v2@{second}", "second"),
        ("recorded", f"v2@{second}", f"v2@{second}", "second"),
        ("commit", f"'{second}'", second, "second"),
    ]:
        lehr(*command, f"model.revision={revision}", "trainer.max_steps=0", f"run_dir={run}")
        assert config(run)["model"]["revision"] == config(run)["data"]["revision"] == recorded
        assert record(run)["data"]["vocabulary"] == len(Path(folder, "vocab.txt").read_text().split())
        torch.testing.assert_close(exported(lehr, run), load_file(f"{folder}/model.safetensors"), rtol=0, atol=0)
    assert "a name on the hub" in refusal(lehr, *command, "model.pretrained=first", "model.revision=v2")
    assert "a name on the hub" in refusal(lehr, *command, "model.pretrained=null", "model.revision=v2")


@pytest.mark.slow
@pytest.mark.parametrize("revision", ["null", "main"])
def test_repeating_the_command_resumes_after_the_branch_has_moved_and_offline(lehr, command, hub, revision):
    command = [*command, f"model.revision={revision}"]
    lehr(*command, "run_dir=unbroken")
    with stopping_at(1):
        lehr(*command, code=143)
    write_model("second", tokens=[*TOKENS, "river"], width=12)
    hub.publish("second")
    hub.publish("second", "v2")
    forget_downloads()
    assert "model.revision is" in lehr(*command, "model.revision=v2", code=2).err
    with stopping_at(2):
        assert "at step 1" in lehr(*command, code=143).err
    hub.close()
    assert "at step 2" in lehr(*command).err
    assert config()["model"]["revision"].endswith(hub.first)
    torch.testing.assert_close(checkpoint()["state_dict"], checkpoint("unbroken")["state_dict"], rtol=0, atol=0)


def test_a_run_of_the_first_release_resumes_without_the_hub_and_claims_no_commit(lehr, hub):
    """That release's run from scratch stands in for one from the hub, which it differs from in these three keys."""
    shutil.copytree(Path(__file__).parents[1] / "released/format1/bert", "run")
    stored = config()
    stored["model"]["pretrained"] = stored["data"]["tokenizer"] = NAME
    stored["model"]["vocab_size"] = record()["data"]["vocabulary"]
    write("run/config.yaml", yaml.safe_dump(stored))
    assert "at step 2" in lehr("resume", "run", f"data.path={write_text('t.txt')}", "trainer.max_steps=3").err
    assert config()["model"]["revision"] is config()["data"]["revision"] is None and not hub.requests
