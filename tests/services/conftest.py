import os

import pytest

from services.loopback import Tripwire


@pytest.fixture(autouse=True)
def _no_account_and_no_other_host(tmp_path, monkeypatch):
    """The clients know nothing of the user who runs the tests, and a request that leaves loopback fails the test."""
    for name in [name for name in os.environ if name.upper().startswith(("WANDB_", "HF_", "HUGGING", "XDG_", "NETRC"))]:
        if name != "WANDB_SERVICE":
            monkeypatch.delenv(name)
    (home := tmp_path / "home").mkdir()
    with Tripwire() as tripwire:
        for name, value in dict.fromkeys(("http", "https", "all"), tripwire.url).items():
            monkeypatch.setenv(f"{name}_proxy", value)
            monkeypatch.setenv(f"{name.upper()}_PROXY", value)
        settings = {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1", "HOME": home, "USERPROFILE": home}
        settings |= {"WANDB_CONFIG_DIR": home, "WANDB_ERROR_REPORTING": "false", "HF_HOME": home / "hub"}
        for name, value in settings.items():
            monkeypatch.setenv(name, str(value))
        yield
    assert not tripwire.asked
