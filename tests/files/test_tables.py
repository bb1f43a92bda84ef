"""A table as people really save it reads as the clean one does."""

import csv
import gzip
import io
import lzma
from pathlib import Path

import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest
import yaml
from backports import zstd
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lehr.errors import InputError, TwoReadings
from lehr.files import text
from lehr.files.rows import TableOptions
from lehr.tasks.graph.reading import as_columns, read_triples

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
    "zstd": zstd.compress(saved().encode()),
    "xz": lzma.compress(saved().encode()),
    "pandas' header": pandas.DataFrame(ROWS).to_csv(index=False),
    "pandas' header and index": pandas.DataFrame(ROWS).to_csv(sep="\t"),
    "pandas' index and other names": pandas.DataFrame(ROWS, columns=["a", "b", "c"]).to_csv(),
    "a column of provenance": saved([["source", "node1", "label", "node2"], *(["db", *row] for row in ROWS)]),
    "a weaker name beside the relation": saved([["type", *HEADER], *(["x", *row] for row in ROWS)]),
    "Hetionet": saved([["source", "metaedge", "target"], *ROWS], delimiter="\t"),
    "PrimeKG": saved([["relation", "x_id", "x_name", "y_id", "y_name"], *([r, 1, h, 2, t] for h, r, t in ROWS)]),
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


def test_turtle_under_any_name_and_with_unnamed_nodes():
    content = "@prefix v: <urn:v:>.\nv:a v:p v:b, v:c; a [ v:q 'x'@fr ]."
    rows = read(content, "graph.txt")
    assert rows[:2] == [["urn:v:a", "urn:v:p", f"urn:v:{name}"] for name in "bc"] and len(rows) == 4
    assert ["_:unnamed0", "urn:v:q", '"x"@fr'] in rows and read(content.encode("utf-16"), "graph.ttl") == rows


@pytest.mark.parametrize(
    ("content", "readings"),
    [
        ("a,b;c,d;e\n", {"delimiter=semicolon": ["a,b", "c,d", "e"], "delimiter=comma": ["a", "b;c", "d;e"]}),
        ("0 1 2\n3 4 5\n", {"header=false": ["0", "1", "2"], "header=true": ["3", "4", "5"]}),
        ("head,tail,rel,source,target\na,b,c,d,e\n", {"columns=[0,2,1]": [*"acb"], "columns=[3,2,4]": [*"dce"]}),
        ("from,to,type,label\na,b,c,d\n", {"columns=[0,2,1]": [*"acb"], "columns=[0,3,1]": [*"adb"]}),
        ('a\tb\t"c\nd\te\tf"\n', {"quoting=false": ["a", "b", '"c'], "quoting=true": ["a", "b", "c\nd\te\tf"]}),
        ('a,b,"c\nd,e,f\ng,h,i"\n', {"quoting=false": ["a", "b", '"c'], "quoting=true": ["a", "b", "c\nd,e,f\ng,h,i"]}),
    ],
)
def test_two_readings_are_both_shown_and_each_key_gives_its_own(content, readings):
    with pytest.raises(TwoReadings) as refusal:
        read(content)
    assert len(str(refusal.value).splitlines()) == 3
    for setting, first in readings.items():
        key, _, value = setting.partition("=")
        assert f"data.{setting}: " in str(refusal.value) and read(content, **{key: yaml.safe_load(value)})[0] == first


def test_advice_has_the_files_own_columns_and_no_made_up_values():
    with pytest.raises(InputError, match=r"'left', 'verb2'.*\n.*\[HEAD,RELATION,TAIL\]"):
        read("id,left,verb2,right\n1,a,b,c\n")


def test_an_encoding_may_show_late():
    assert read(("a,b,c\n" * 60_000 + "é,b,c\n").encode("cp1252"))[-1][0] == "é"


@pytest.mark.parametrize("odd", ["", "# a\tb\tc", "head\trelation\ttail", " a \t b\tc", '"a,"\tb\tc', "a\tb\tc\t"])
def test_arrow_cuts_as_the_plain_reader_does(odd, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK", 200)
    lines = [f"NA{n}\tnull\t{n:03}" for n in range(500)]
    plain = read("\n".join(["head\trelation\ttail", *lines[:400], odd, *lines[400:]]))
    pieces = as_columns(read_triples(Path("table.csv"), TableOptions()))
    rows = [list(row) for piece in pieces for row in zip(*(each.to_pylist() for each in piece), strict=True)]
    assert sorted(rows) == sorted(plain) and len(pieces) > 5
    for fault in ("a\tb", "a\t\tc"):
        Path("table.csv").write_text("\n".join([*lines[:450], fault, *lines[450:]]))
        with pytest.raises(InputError, match="line 451"):
            as_columns(read_triples(Path("table.csv"), TableOptions()))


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


labels = st.text("ab1 ,;|\"'é.\\\n\t", min_size=1, max_size=6).filter(lambda label: label == label.strip())
tables = st.lists(st.lists(labels, min_size=3, max_size=3), min_size=1, max_size=6)
often = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)


def read_as_quoted(content):
    """A long cell whose every line is a whole row has two readings, and is asked about."""
    try:
        return read(content)
    except TwoReadings as error:
        assert "data.quoting=true" in str(error)
        return read(content, quoting=True)


@pytest.mark.slow
@often
@given(
    tables,
    st.sampled_from([*csv.list_dialects()]),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
)
def test_whatever_the_csv_module_writes_is_read_back(rows, dialect, delimiter, encoding, quoting):
    csv.writer(output := io.StringIO(), dialect, delimiter=delimiter, quoting=quoting).writerows([HEADER, *rows])
    assert read_as_quoted(output.getvalue().encode(encoding)) == rows


@pytest.mark.slow
@often
@given(tables, st.sampled_from(",;\t|"), st.booleans())
def test_whatever_pandas_writes_is_read_back(rows, delimiter, index):
    assert read_as_quoted(pandas.DataFrame(rows, columns=HEADER).to_csv(sep=delimiter, index=index)) == rows


@settings(often, max_examples=30)
@given(tables, st.booleans())
def test_whatever_openpyxl_and_parquet_hold_is_read_back(rows, index):
    frame = pandas.DataFrame(rows, columns=HEADER)
    frame.to_excel("table.xlsx", index=index, engine="openpyxl")
    frame.to_parquet("table.parquet", index=index)
    assert read(None, "table.xlsx") == read(None, "table.parquet") == rows
