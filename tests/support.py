"""What the tests share."""

import csv
import importlib
import json
import math
import random
import re
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from lehr.cli import main

ROOT = Path(__file__).parents[1]
LEHR = [sys.executable, "-m", "lehr"]


needs_data = pytest.mark.needs_data
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def example(name):
    """A fixture that gives the module examples/NAME/NAME.py."""

    @pytest.fixture(name=name)
    def imported(monkeypatch):
        monkeypatch.syspath_prepend(ROOT / "examples" / name)
        return importlib.import_module(name)

    return imported


@dataclass
class Result:
    code: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


class Command:
    """`lehr …` in this process."""

    def __init__(self, capture):
        self.capture = capture

    def __call__(self, *arguments, code=0):
        self.capture.readouterr()
        result = Result(main([str(argument) for argument in arguments]), *self.capture.readouterr())
        assert result.code == code, result.err
        return result

    def refuses(self, *arguments):
        """The message of a command that must exit 2, briefly, and make no run."""
        before = set(Path().glob("run*"))
        message = self(*arguments, code=2).err
        assert message.count("error: ") == 1 and "Traceback" not in message and len(message.splitlines()) <= 12
        assert set(Path().glob("run*")) == before
        return message


def write_graph(path, entities=24, count=150, seed=0):
    dice = random.Random(seed)
    rows = set()
    while len(rows) < count:
        head, relation = dice.randrange(entities), dice.randrange(3)
        rows.add((f"e{head}", f"r{relation}", f"e{(head + 3 * relation + dice.randrange(1, 5)) % entities}"))
    path.write_text("".join("\t".join(row) + "\n" for row in sorted(rows)))
    return path


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def config(run="run"):
    return yaml.safe_load(Path(run, "config.yaml").read_text())


def record(run="run"):
    return json.loads(Path(run, "run.json").read_text())


def logged(run="run", key=None):
    """All lines of the log; or one key's values, by step."""
    lines = [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]
    return lines if key is None else {line["step"]: line[key] for line in lines if key in line}


def checkpoint(run="run", name="last"):
    return torch.load(Path(run, "checkpoints", f"{name}.ckpt"), weights_only=True)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def start_training(*arguments, marker="train/loss", **options):
    """A real process, returned once it has logged a training step to ./run."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen([*LEHR, "train", *arguments], **pipes | options)
    log = Path("run/metrics.jsonl")
    wait_for(lambda: process.poll() is not None or (log.exists() and marker in log.read_text()))
    assert process.poll() is None, process.communicate()
    return process


def commands(page):
    """The arguments of each `lehr` command in the `sh` blocks of a page of the manual."""
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    lines = [
        shlex.split(line.replace("python train.py", "lehr train"), comments=True)
        for b in blocks
        for line in b.splitlines()
    ]
    return [words[1:] for words in lines if words[:1] == ["lehr"]]


def wandb_leet(*arguments):
    command = [sys.executable, "-m", "wandb", "leet", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True).stdout


def walkers(people=24):
    """Rows of frame, id, x and y: people who walk on curves for 30 frames, one starting every 6."""
    return [
        (
            6 * person + age,
            person,
            round(0.4 * age * (-1) ** person, 3),
            round(person % 5 + math.sin(age / 6 + person), 3),
        )
        for person in range(people)
        for age in range(30)
    ]


def write_rows(path, rows, delimiter="\t"):
    Path(path).write_text("".join(delimiter.join(map(str, row)) + "\n" for row in rows))
    return Path(path)


def sentences(count=60):
    dice = random.Random(0)
    parts = [
        ("The cat", "A café owner", "Nobody"),
        ("likes", "rebuilds", "sees"),
        ("the river.", "unhappiness, often."),
    ]
    return [" ".join(map(dice.choice, parts)) for _ in range(count)]


def write_text(path):
    Path(path).write_text("\n".join(sentences()) + "\n", "utf-8")
    return Path(path)


def labelled_rows(count=60):
    """Each text once, and labelled with its verb."""
    verbs = {"likes": "fond", "rebuilds": "busy", "sees": "idle"}
    texts = [f"{text} {' '.join(str(number))}" for number, text in enumerate(sentences(count))]
    return [(text, next(label for verb, label in verbs.items() if verb in text)) for text in texts]


def write_csv(path, rows, **dialect):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return Path(path)


def read_csv(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write_labelled(path):
    return write_csv(path, [("text", "label"), *labelled_rows()])


def write_shapes(path, count=40, **more):
    """8 × 8 grey images of a bar, lying or standing."""
    images = np.zeros((count, 8, 8), np.uint8)
    for i, image in enumerate(images):
        (image if i % 2 else image.T)[i // 2 % 7 :][:2] = 255 - 3 * i
    np.savez(path, images=images, labels=np.array(["standing", "lying"])[np.arange(count) % 2], **more)
    return Path(path)
