"""The manual's worked examples. A page's blocks are run in order, in an empty folder, and must print what they show.

- A `console` block holds commands, each after `$ ` and followed by what it prints. A backslash continues a command.
- A `pycon` block is the same for Python, with `>>> `. A page's blocks share their variables.
- A block with `title="NAME"` is written to the file NAME.

In what is shown, `...` stands for any text, and on a line of its own for any lines. Words and whole numbers must be
the same. Fractions may differ a little, as they do between processors. Times, sizes, dates and ids may differ freely.

`python tests/transcripts.py PAGE…` rewrites the output of each command that now prints something else.
"""

import contextlib
import doctest
import io
import math
import os
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).absolute().parents[1]
HOME = "/home/you"  # what the manual calls the empty folder

BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$', re.DOTALL | re.MULTILINE)
COMMAND = {
    "console": re.compile(r"^\$ ((?:.*\\\n)*.*\n)((?:(?!\$ ).*\n)*)", re.MULTILINE),
    "pycon": re.compile(r"^(>>> .*\n(?:\.\.\. .*\n)*)((?:(?!>>> ).*\n)*)", re.MULTILINE),
}
FREE = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T_ ][\d:.+-]+)?|\b\d{8}[_-]\d{6}\b|\b\d+:\d\d:\d\d\b"  # dates and clocks
    r"|\b\d[\d,.]* (?:[kMG]?B|ms|s|min|h|threads?)\b"  # sizes, times, and the machine's threads
    r"|\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,}\b"  # ids and digests
)
WHILE_WAITING = re.compile(r".* \(\d+ s\)|(validating|testing): batch .*|step (?!.*val).* left")
"""Progress, which is printed only on a machine that is slow enough."""
FRACTION = r"[-+]?\d[\d,]*(?:\.\d+(?:e[-+]\d+)?|e[-+]\d+)"


@dataclass
class Example:
    command: str
    shown: str
    printed: str
    span: tuple[int, int]  # of `shown`, in the page


def has_examples(page):
    return any(block[1] in COMMAND for block in BLOCK.finditer(page.read_text()))


def run_examples(page):
    """In the current folder, with the environment active."""
    with mock.patch.dict(os.environ, PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"):
        return list(_examples(page))


def _examples(page):
    text, variables = page.read_text(), {"__name__": "__main__"}
    Path("examples").symlink_to(ROOT / "examples")
    for block in BLOCK.finditer(text):
        language, name, content = block.groups()
        if name:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(content)
        for found in COMMAND[language].finditer(text, *block.span(3)) if language in COMMAND else ():
            printed = run_command(found[1]) if language == "console" else run_python(found[1], variables)
            lines = printed.replace(str(Path.cwd()), HOME).replace(str(ROOT), HOME).strip("\n").splitlines()
            yield Example(found[1], found[2], "".join(f"{line.rstrip()}\n" for line in lines), found.span(2))


def run_command(command):
    from lehr.cli import main

    command = command.replace("\\\n", " ")
    words = shlex.split(re.sub(r"^python train\.py", "lehr train", command), comments=True)
    if words[0] == "lehr" and not {"|", ">", "&&"} & set(words):
        with merged_output() as output:
            code = main(words[1:])
        printed = output.getvalue()
    else:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        process = subprocess.run(["bash", "-c", command], env=os.environ | {"PYTHONUNBUFFERED": "1"}, **pipes)
        code, printed = process.returncode, process.stdout
    assert code == 0 or (code == 2 and "error: " in printed), f"{command}\n{printed}"
    return printed


def run_python(statement, variables):
    (example,) = doctest.DocTestParser().get_examples(statement)
    with merged_output() as output:
        exec(compile(example.source, "<example>", "single"), variables)
    return output.getvalue()


@contextlib.contextmanager
def merged_output():
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(output):
        yield output


def lasting_lines(text):
    lines = (" ".join(line.split()) for line in text.splitlines())
    return [line for line in lines if line and not WHILE_WAITING.fullmatch(line)]


def agrees(shown, printed):
    wanted, found = lasting_lines(shown), lasting_lines(printed)
    ends = {0}  # how many of the printed lines the shown ones so far can account for
    for line in wanted:
        if line == "...":
            ends = set(range(min(ends), len(found) + 1)) if ends else ends
        else:
            ends = {end + 1 for end in ends if end < len(found) and same_line(line, found[end])}
    return len(found) in ends


def same_line(shown, printed):
    parts = re.split(rf"(\.\.\.|{FRACTION})", FREE.sub("#", shown))
    pattern = "".join(
        re.escape(part) if i % 2 == 0 else ".*" if part == "..." else rf"({FRACTION}|-?\d+)"
        for i, part in enumerate(parts)
    )
    found = re.fullmatch(pattern, FREE.sub("#", printed))
    fractions = [part for part in parts[1::2] if part != "..."]
    return bool(found) and all(map(near, fractions, found.groups()))


def near(*texts):
    """The pages were made with AVX2. Other instructions round otherwise, and training amplifies that."""
    import torch

    slack = 1 if torch.backends.cpu.get_cpu_capability() == "AVX2" else 3
    return math.isclose(*(float(text.replace(",", "")) for text in texts), rel_tol=0.15 * slack, abs_tol=0.03 * slack)


def rewrite(page):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        changed = [example for example in run_examples(page) if not agrees(example.shown, example.printed)]
    text = page.read_text()
    for example in reversed(changed):
        text = text[: example.span[0]] + example.printed + text[example.span[1] :]
    page.write_text(text)
    print(f"{page.name}: {len(changed)} rewritten", *(f"  {each.command.strip()}" for each in changed), sep="\n")


if __name__ == "__main__":
    import conftest  # noqa: F401  for the tests' environment

    for name in sys.argv[1:]:
        rewrite(Path(name).absolute())
