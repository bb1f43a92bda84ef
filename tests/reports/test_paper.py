import re
import shutil
import subprocess
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from matplotlib.colors import to_rgb
from matplotlib.text import Text
from PIL import Image
from scipy import stats

from lehr import report
from lehr.reports.paper import decimals_for
from lehr.reports.plots import LINES
from reports.written import ODD, set_value, write_run

SCORES = {0.01: [0.50, 0.52, 0.55], 0.1: [0.30, 0.33, 0.31]}
MARKED = r"_[x] *a* \input{b} $x^2$ ~#1 --c `d` é α"


@pytest.fixture(autouse=True)
def runs(_own_folder_and_seed):
    for lr, values in SCORES.items():
        for seed, value in enumerate(values):
            metrics = {"test/mr": 4000 * value, "test/perplexity": 10 * value, "test/hits@10": value}
            write_run(f"runs/{lr}/{seed}", [f"optimizer.lr={lr}", f"seed={seed}"], value, metrics=metrics)


@pytest.fixture
def odd_runs():
    for name, text in {"odd": ODD, "marked\n\\stop": MARKED}.items():
        write_run(f"odd/{name}", [], len(name) / 100)
        set_value(f"odd/{name}", "model.loss", text)


def cells(markdown):
    """As a renderer reads them; bold is marked with !."""
    page = ElementTree.fromstring(f"<p>{MarkdownIt().enable('table').render(markdown)}</p>")
    return [["!" * len(cell) + "".join(cell.itertext()) for cell in row] for row in page.iter("tr")]


def test_a_table_has_the_chosen_columns_the_intervals_digits_and_the_best_in_bold(lehr):
    result = lehr("report", "runs", "--markdown", "--metrics", "test/hits@10,test/mr", "test/perplexity")
    # The intervals reach 0.0625 and 0.0379 from the means of hits@10.
    assert cells(result.out) == [
        ["Learning rate", "Runs", "Test Hits@10 ↑", "Test MR ↓", "Test perplexity"],
        ["0.01", "3", "!0.52 ± 0.06", "2090 ± 250", "5.2 ± 0.6"],
        ["0.1", "3", "0.31 ± 0.04", "!1250 ± 150", "3.1 ± 0.4"],
    ]
    assert "Write test/perplexity:max or" in result.err
    out = lehr("report", "runs", "--markdown", "--metrics", "test/perplexity:min", "--spread", "std").out
    assert [row[2] for row in cells(out)] == ["Test perplexity ↓", "5.23 ± 0.25", "!3.13 ± 0.15"]
    assert list(lehr("report", "runs", "--json", "--metrics", "test/mr").json()[0]["metrics"]) == ["test/mr"]


@pytest.mark.parametrize(
    ("means", "spreads", "decimals"),
    [
        ([0.5], [0.004], 3),
        ([0.5], [0.0021], 4),
        ([900], [70], -1),
        ([0.523], [0], 3),
        ([97.25], [1e-14], 1),
        ([0], [0], 0),
    ],
)
def test_digits(means, spreads, decimals):
    assert decimals_for(means, spreads) == decimals


def test_a_plain_modules_directions_come_from_what_it_monitors(lehr):
    watched = ["monitor.metric=val_gap", "callbacks.stop.monitor=val_reward", "callbacks.stop.mode=max"]
    names = ["test_gap", "test_reward", "test_loss", "test_mr", "test_loss_scale"]
    for dim in (1, 2):
        arguments = ["model._target_=own.Net", f"model.dim={dim}", "monitor.mode=min", *watched]
        write_run(f"plain/{dim}", arguments, 0.5, metrics=dict.fromkeys(["val_gap", *names], dim))
    _, first, second = cells(lehr("report", "plain", "--markdown", "--metrics", *names).out)
    assert (first[2:], second[2:]) == (["!1.00", "1.00", "!1.00", "1.00", "1.00"], ["2.00", "!2.00", *["2.00"] * 3])


def test_runs_that_monitor_nothing_have_no_best_and_still_have_a_plot(lehr):
    for dim, seed in ((1, 0), (1, 1), (2, 0), (2, 1)):
        write_run(f"own/{dim}{seed}", ["monitor.metric=null", f"model.dim={dim}", f"seed={seed}"], dim / 4 + seed / 9)
    out = lehr("report", "own", "--plot", "a.svg").out
    assert "less the first" in out and "best" not in out and "Val. MRR" in Path("a.svg").read_text("utf-8")


def test_users_text_stays_text_in_markdown_and_in_a_figure(lehr, odd_runs):
    assert [row[0] for row in cells(lehr("report", "odd", "--markdown", "--plot", "a.svg").out)] == [
        "Loss",
        MARKED,
        ODD,
    ]
    drawn = " ".join(text.text for text in ElementTree.parse("a.svg").iterfind(".//{*}text"))
    assert MARKED in drawn and ODD in drawn


@pytest.mark.skipif(shutil.which("pdflatex") is None, reason="no pdflatex")
def test_the_latex_compiles_and_fits_the_page(lehr, odd_runs):
    table = lehr("report", "runs", "--latex", "--plot", "curves.pdf").out
    assert r"0.01 & 3 & \textbf{0.52}\,$\pm$\,0.06 & 0.48\,$\pm$\,0.06" in table
    odd = lehr("report", "odd", "--latex", "--metrics", "val/mrr").out
    body = table + "\\includegraphics{curves}\n\n" + odd
    head = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    Path("paper.tex").write_text(f"{head}\n{body}\\end{{document}}\n", "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout
    if shutil.which("pdftotext"):
        text = subprocess.run(["pdftotext", "paper.pdf", "-"], capture_output=True, text=True).stdout
        assert all(part in " ".join(text.split()) for part in (r"\input{b}", "--c", "<img src=x onerror=alert(1)>"))


def test_a_curve_is_the_mean_in_its_interval_over_the_steps_that_all_runs_span():
    logs = [{0: 0.0, 10: 1.0, 20: 2.0}, {0: 1.0, 8: 1.8, 16: 2.6}, {0: 0.5, 10: 0.5, 20: 0.5, 30: 9.0}]
    for seed, log in enumerate(logs):
        write_run(f"own/{seed}", [f"seed={seed}"], 0.5, lines=[{"step": s, "val/mrr": v} for s, v in log.items()])
    (axes,) = report("own").plot("a.png").axes
    steps = np.array([0, 8, 10, 16])
    values = np.array([steps / 10, 1 + steps / 10, [0.5] * 4])
    np.testing.assert_allclose(axes.lines[0].get_xydata().T, [steps, values.mean(0)])
    edge = axes.collections[0].get_paths()[0].vertices
    band = [[measure(edge[edge[:, 0] == step, 1]) for step in steps] for measure in (min, max)]
    np.testing.assert_allclose(band, stats.t.interval(0.95, 2, values.mean(0), stats.sem(values)))


def test_a_value_that_is_not_finite_leaves_a_gap():
    for seed, middle in enumerate([0.5, None]):
        lines = [{"step": step, "val/mrr": value} for step, value in enumerate([0.1, middle, 0.3])]
        write_run(f"own/{seed}", [f"seed={seed}"], 0.5, lines=lines)
    np.testing.assert_allclose(report("own").plot("a.png").axes[0].lines[0].get_ydata(), [0.1, np.nan, 0.3])
    report("own").write_html("a.html")
    assert '"y": [0.1, null, 0.3]' in Path("a.html").read_text("utf-8")


@pytest.mark.slow
def test_a_figure_is_a_column_wide_with_real_fonts_and_a_legend_beside_the_curves(odd_runs):
    write_run("runs/other", ["data.name=Other"], 0.3, fingerprint="g")
    figure = report("runs", "odd").plot("a.png", ["val/mrr", "schedule/lr"])
    figure.draw_without_rendering()
    assert Image.open("a.png").width == 3.25 * 300 and len(figure.axes) == 4
    box = figure.subfigs[0].legends[0].get_window_extent()
    assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)
    assert not any(box.overlaps(axes.bbox) for axes in figure.axes)
    assert min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text()) >= 7
    report("runs").plot("a.pdf", width=5)
    content = Path("a.pdf").read_bytes()
    assert b"/FontFile2" in content and b"/Type3" not in content and re.search(rb"/MediaBox \[ 0 0 360 ", content)
    greys = [np.dot(to_rgb(line["color"]), [0.299, 0.587, 0.114]) for line in LINES]
    assert min(abs(a - b) for a, b in combinations(greys, 2)) > 0.06
    assert len({line["linestyle"] for line in LINES}) == len({line["marker"] for line in LINES}) == len(LINES)


def test_one_list_of_metrics_serves_the_table_and_the_plot(lehr):
    result = lehr("report", "runs", "--markdown", "--plot", "a.svg", "--metrics", "test/mrr", "schedule/lr")
    assert cells(result.out)[0][2:] == ["Test MRR ↑"] and "test/mrr is measured once" in result.err
    assert "schedule lr" in Path("a.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("runs --latex --metrics test/mmr", "Did you mean test/mr"),
        ("runs --plot a.pdf --metrics val/mrr val/los", "has a metric val/los"),
        ("runs --plot a.pdf --metrics test/mrr", "has no curve"),
        ("runs --plot a.pdf --latex --metrics schedule/lr", "final value of schedule/lr"),
        ("runs --plot a.gif", ".pdf, .svg or .png"),
        ("runs --plot a.pdf --width nan", "between 2 and 20"),
        ("runs --width 3", "Add --plot"),
        ("runs --csv --spread std", "--spread is for"),
        ("--metrics val/mrr runs", "Put the folders before"),
    ],
)
def test_what_cannot_be_shown_is_refused(lehr, arguments, message):
    assert message in lehr.refuses("report", *arguments.split()) and not list(Path().glob("a.*"))
