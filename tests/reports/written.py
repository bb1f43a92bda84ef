"""Runs' folders with chosen figures, written without training."""

import json
from functools import cache
from pathlib import Path

import yaml

from lehr.config import Catalog, compose
from lehr.config.overrides import Override
from lehr.values import with_value

ODD = "=1+1 <b>|&_50%</b></script><img src=x onerror=alert(1)>"


@cache
def _usual():
    return compose([], Catalog())


def write_run(path, arguments, value, status="finished", fingerprint="f", metrics=None, lines=None):
    config = _usual() | {"run_dir": str(path), "schedules": {}}
    for override in map(Override.parse, arguments):
        config = with_value(config, override.key, override.value)
    Path(path).mkdir(parents=True)
    Path(path, "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    metrics = {"val/mrr": value, "test/mrr": 1 - value} | (metrics or {})
    fields = {"format": 1, "status": status, "step": 20, "id": "x", "timing": {}, "data": {"fingerprint": fingerprint}}
    Path(path, "run.json").write_text(json.dumps(fields | {"metrics": metrics}))
    lines = lines or [{"step": step, "val/mrr": value * step / 20, "schedule/lr": 0.1} for step in (10, 20)]
    Path(path, "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def set_value(path, key, value):
    file = Path(path, "config.yaml")
    file.write_text(yaml.safe_dump(with_value(yaml.safe_load(file.read_text()), key, value), sort_keys=False))
