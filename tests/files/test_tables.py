"""A table as people really save it reads as the clean one does."""

import csv
import gzip
import io
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lehr.errors import InputError
from lehr.files import text
from lehr.files.tables import TableOptions
from lehr.tasks.graph.reading import read_triples

ROWS = [
    ["Côte d'Ivoire", "borders", "Ghana"],
    ["Korea, South", "known as", 'the "South"'],
    ["007", "NA", "null"],
    ["#1 hit", "a;b", "1.50"],
    ["Ghana", "borders", "Togo"],
]
HEADER = ["head", "relation", "tail"]


def read(content, name="table.csv", **options):
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return [list(cells) for _, cells in read_triples(Path(name), TableOptions(**options))]


def saved(rows=ROWS, **dialect):
    output = io.StringIO()
    csv.writer(output, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return output.getvalue()


FORMS = {
    **{f"delimiter {sign!r}": saved(delimiter=sign) for sign in ",;\t| "},
    **{f"all quoted {sign!r}": saved(delimiter=sign, quoting=csv.QUOTE_ALL) for sign in ",;\t"},
    **{f"line end {end!r}": saved(lineterminator=end) for end in ("\r\n", "\r", "\r\r\n")},
    **{name: saved().encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")},
    "plain tabs": "".join("\t".join(row) + "\n" for row in ROWS),
    "no last line end": saved().rstrip(),
    "gzip": gzip.compress(saved().encode("utf-16")),
    "sep line": "sep=;\n" + saved([HEADER, *ROWS], delimiter=";"),
    "comments": "# a, b, c\n#note\n" + saved() + "# the end\n",
    "empty rows": "\n,,\n" + saved(ROWS[:2]) + "\n  \n,,\n" + saved(ROWS[2:]),
    "title": saved([["My graph"], *ROWS]),
    "padded title and header": saved([["My graph", "", ""], ["", "", ""], HEADER, *ROWS]),
    "header in capitals": saved([["Subject", "PREDICATE", "Object"], *ROWS]),
    "header in another order": saved([["source", "target", "relation"], *([h, t, r] for h, r, t in ROWS)]),
    "header in a comment": "# tail relation head\n" + saved([row[::-1] for row in ROWS], delimiter="\t"),
    "index and extra columns": saved([["", *HEADER, "note"], *([i, *row, "two\nlines"] for i, row in enumerate(ROWS))]),
    "numbered rows": saved([["#", *HEADER], *([i, *row] for i, row in enumerate(ROWS))]),
    "trailing delimiters": saved([[*row, ""] for row in ROWS]),
    "spaces after commas": "".join(", ".join(f'"{c.replace(chr(34), 2 * chr(34))}"' for c in r) + "\n" for r in ROWS),
    "joined files": "\ufeff" + saved([HEADER, *ROWS[:2]]) + "\ufeff" + saved([HEADER, *ROWS[2:]]),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_reads_as_the_clean_table(form):
    assert read(FORMS[form]) == ROWS


def test_excel_and_parquet():
    workbook = openpyxl.Workbook()
    for row in (["My graph"], [], HEADER, *ROWS, [1999, "before", 2000.5]):
        workbook.active.append(row)
    workbook.create_sheet("empty")
    workbook.save("table.xlsx")
    assert read(None, "table.xlsx") == [*ROWS, ["1999", "before", "2000.5"]]
    for names in (HEADER, ["a", "b", "c"]):
        pyarrow.parquet.write_table(pyarrow.table([*map(list, zip(*ROWS, strict=True))], names), "table.parquet")
        assert read(None, "table.parquet") == ROWS


def test_n_triples():
    content = '# c\n<http://a/x> <http://a/p> _:b1.\n\n_:b1 <http://a/p> "caf\\u00E9 \\"x\\" ."@fr . # why\n'
    expected = [["http://a/x", "http://a/p", "_:b1"], ["_:b1", "http://a/p", '"café \\"x\\" ."@fr']]
    assert read(gzip.compress(content.encode()), "g.nt.gz") == expected
    with pytest.raises(InputError, match="line 5"):
        read(content + "<a> <b>\n", "g.nt")


def test_options_settle_what_is_ambiguous():
    content = saved([["a", "b", "c", "d"], *([t, "x", h, r] for h, r, t in ROWS)])
    assert read(content, columns=["c", "d", "a"]) == read(content, columns=[2, 3, 0], header=True) == ROWS
    assert read("head,relation,tail\n", header=False) == [HEADER]
    assert read("Київ~у~Україна".encode("cp1251"), delimiter="~", encoding="cp1251") == [["Київ", "у", "Україна"]]


def test_stray_quotes_join_no_rows():
    rows = [['"a', "r", "b"], ["c", "r", "d"], ["e", "r", '5"']]
    for sign in ",\t":
        assert read("".join(sign.join(row) + "\n" for row in rows)) == rows


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (saved() + "a,b,c,d\n", "t.csv", "t.csv, line 6: 4 columns, but a triple has 3"),
        (saved([[*row, "1"] for row in ROWS]), "t.csv", "4 columns, and no header.*\n.*data.columns"),
        (saved([["drug", "relation", "disease"], *ROWS]), "t.csv", "looks like a header"),
        (saved().encode() + b"caf\xe9,a,b\n", "t.csv", "line 6: this is not UTF-8"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "t.csv", "binary"),
        (gzip.compress(saved().encode())[:-9], "t.csv.gz", "cannot read"),
        ("a,b,c", "t.xlsx", "cannot read t.xlsx"),
        ("a,b,c", "t.parquet", "cannot read t.parquet"),
    ],
)
def test_what_cannot_be_read_is_named(content, name, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


def test_limits():
    with pytest.raises(InputError, match="a line of more than"):
        read(gzip.compress(b"a" * (text.MAX_LINE_BYTES + 1), 1))
    with pytest.raises(InputError, match="unpacks to more than"):
        read(gzip.compress(b"a,b,c\n" * 2**20) * 40)


labels = st.text("ab1 ,;|\"'é.\\", min_size=1, max_size=6).filter(lambda label: label == label.strip())


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(
    st.lists(st.lists(labels, min_size=3, max_size=3), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-16", "cp1252"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_the_csv_module_writes_is_read_back(rows, delimiter, end, encoding, quoting):
    assert (
        read(saved([HEADER, *rows], delimiter=delimiter, lineterminator=end, quoting=quoting).encode(encoding)) == rows
    )
