import csv
import gzip
import io
from pathlib import Path
from unittest import mock

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from hanse.core.errors import InputError
from hanse.data import limits, sources
from hanse.data.cells import classify
from hanse.data.formats import delimited
from hanse.data.reading import Reading
from hanse.preparation.local_data import digest

CLEAN = "id,amount,city,sick\n007,1234.5,Köln,yes\n008,-0.25,Paris,no\n009,,Köln,no\n"
LABELLED = {"needs": ["sick"], "label": "sick", "id": "id"}


def read(content, name="t.csv", **reading):
    if isinstance(content, str | bytes):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        content = name
    return sources.read(content, Reading(**(reading or LABELLED)), "a")[0]


def assert_is_clean(rows):
    assert rows.ids.tolist() == ["007", "008", "009"]
    assert rows.names.keys() == {"amount", "city", "sick"}
    np.testing.assert_array_equal(rows.numbers("amount"), [1234.5, -0.25, np.nan])
    assert rows.categories("city")[0].tolist() == [0, 1, 0]
    assert rows.categories("sick")[0].tolist() == [1, 0, 0]


SEMICOLONS = CLEAN.replace(",", ";")
AS_SAVED = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " , "),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace("1234.5", "1.234,5").replace("0.25", "0,25"),
    "thousands spaces": SEMICOLONS.replace("1234.5", "1\u00a0234,5").replace("0.25", "0,25"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "exponents": CLEAN.replace("1234.5", "1.2345E+03").replace("-0.25", "\u2212.25"),
    "letter case": CLEAN.replace("sick", "SICK").replace(",,Köln,no", ",,KÖLN,No."),
    "split accents": CLEAN.replace("ö", "o\u0308", 1),
    "title": "Title,,,\n\nExported,today\n" + CLEAN,
    "title that is the label": "sick\n" + CLEAN,
    "excel's hint": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\n008", "\n,,,\n  \n008") + "\n,,,\n",
    "empty last column": CLEAN.replace("\n", ",\n"),
    "quoted header": CLEAN.replace("id,amount", '"id","amount"'),
    "index column": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    **{f"missing as {mark}": CLEAN.replace(",,", f",{mark},") for mark in ("?", "NA", "n/a")},
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_file_as_people_save_it_reads_as_a_clean_one(form):
    assert_is_clean(read(AS_SAVED[form]))


@pytest.mark.parametrize("form", ["title", "decimal commas", "tabs", "index column"])
def test_the_header_is_found_with_no_label_to_look_for(form):
    assert_is_clean(read(AS_SAVED[form], id="id"))


def test_every_format_gives_the_same_rows():
    frame = pd.read_csv(io.StringIO(CLEAN), dtype={"id": str})
    frame.set_axis([5, 3, 9]).to_parquet("t.parquet")
    frame.to_excel("t.xlsx", index=False, startrow=2, startcol=1)
    Path("t.xlsx").rename("T.XLSX")
    marked = frame.assign(
        amount=pd.Series([1234.5, -0.25, "?"]), city=frame.city.astype("category")
    )
    for source in (Path("t.parquet"), Path("T.XLSX"), frame, marked, pa.table(frame)):
        assert_is_clean(read(source))
    assert_is_clean(read(gzip.compress(CLEAN.encode()), "t.csv.gz"))
    assert_is_clean(read(CLEAN.encode("utf-16"), **LABELLED, encoding="utf-16"))


@pytest.mark.parametrize("above", ["", "|1x3 a note\n", "id,amount,city,sick\n"])
def test_columns_name_a_file_with_no_header(above):
    body = CLEAN.partition("\n")[2].replace("Paris", "sick")
    assert_is_clean(read(above + body, **LABELLED, columns=["id", "amount", "city", "sick"]))


words = st.text('ab,;\t|"\n é', max_size=6).map(lambda inner: f"x{inner}x")
numbers = st.floats(-1e20, 1e20)


@given(st.lists(st.tuples(words, numbers), min_size=1, max_size=8), st.sampled_from(",;\t|"))
def test_whatever_a_csv_writer_writes_comes_back(cells, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("id", "sick"), *cells])
    rows = read(text.getvalue())
    assert list(zip(rows.ids, rows.numbers("sick"), strict=True)) == cells


@given(st.text('sick,;"\n\r1.x\0', max_size=40))
def test_any_text_is_read_or_refused_with_a_message(text):
    try:
        rows = read("sick,b\n" + text)
    except InputError as error:
        assert "t.csv" in str(error)  # noqa: PT017
    else:
        assert len(rows.categories("sick")[0]) == len(rows) > 0


BARE_CELLS = st.text("10.-+e ,xinf\t", max_size=4)
QUOTED_CELLS = st.text('1x ;"\n\r', max_size=4).map(lambda cell: cell.replace('"', '""').join('""'))
STRAY_QUOTES = st.text('1x "', max_size=4)


@given(
    st.lists(st.lists(BARE_CELLS | QUOTED_CELLS | STRAY_QUOTES, min_size=2, max_size=3), max_size=3)
)
@example([['" x"', "1"]])
@example([['"x"1', "1"]])
@example([[' "x"', "1"]])
@example([['"x\n1"', "1"], ["x", "1"]])
@example([['"x;""1"', '""'], ["x", '"1"']])
def test_arrow_splits_a_file_as_pythons_own_reader_does(lines):
    def outcome():
        try:
            rows = read("a;sick\n" + "".join(f"{';'.join(line)}\n" for line in lines) + "1;no\n")
        except InputError as error:
            return str(error)
        return rows.lines.tolist(), rows.guesses, digest([rows])

    with mock.patch.object(delimited, "_plain_columns", return_value=None):
        by_python = outcome()
    assert outcome() == by_python


def test_text_in_quotes_as_r_writes_it_is_split_by_arrow():
    columns = delimited._plain_columns('"1","a ""b"", c",2.5\r\n"2","",3', ",", 3)
    assert [one.to_pylist() for one in columns] == [["1", "2"], ['a "b", c', ""], ["2.5", "3"]]


@given(st.text("10.-+eEinfaxd", min_size=1, max_size=5))
def test_a_cell_is_a_number_whatever_is_beside_it(cell):
    alone, beside_a_word = (classify({"": pa.array([cell, end])}, ".")[""] for end in ("1", "x"))
    np.testing.assert_array_equal(alone.numbers[0], beside_a_word.numbers[0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "t.csv is empty"),
        ("a,sick\n", "has no rows"),
        ("a,ill\n1,2\n", "no column 'sick'. Its header seems to be 'a', 'ill'"),
        ("a,A ,sick\n1,2,3\n", "two columns named 'A'"),
        ("a,,sick\n1,2,3\n", "column 2 has values but no name"),
        ('a,sick\n"1\n1",2\n3\n', "line 4: 1 cells under 2"),
        ("a,sick\n1,2\n1,2,3\n", "line 3: 3 cells under 2"),
        ('a,sick\n1,"no\n2,yes\n', "line 2: unexpected end of data"),
        (CLEAN.encode("cp1252"), "not utf-8 text.*data.encoding"),
        ("sick" + ",c" * limits.COLUMNS + "\n", "limit of 10,000 columns"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_table_gets_its_cause(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_row_of_data_is_not_taken_for_a_header():
    with pytest.raises(InputError, match="seems to have no header"):
        read("39,Smith,yes\n50,Jones,no\n", id=None)
    assert len(read("name,2020,2021,2022\nx,1,2,3\n", id=None)) == 1


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "oops", "4"], "line 5: 'oops' is not a number, and column 'a'"),
        (["1.5", "2.5", "none", "none", "none"], "'none' is not a number"),
        (["2024-01-02", "31/01/2024"], "holds dates"),
        (["2020年04月30日", "2020年5月4日"], "holds dates"),
        (["3 Jan 2024", "Feb 5 2024"], "holds dates"),
        (["1 kg", "2.5 kg", "3 kg"], "numbers with a unit"),
        (["12.5万", "3万", "8万"], "numbers with a unit"),
        (["30元", "45元", "50元"], "numbers with a unit"),
        (["12kg", "15kg", "20kg"], "numbers with a unit"),
        (["₹120", "₹45", "₹5"], "numbers with a unit"),
        (["CHF 12.50", "CHF 3", "CHF 7"], "numbers with a unit"),
        (["100 лв.", "250 лв.", "30 лв."], "numbers with a unit"),
        (["<5", ">100", "<2"], "numbers with a unit"),
        ([f"{100 + n}/80" for n in range(25)] * 2, "digits with marks"),
        ([f"patient {n}" for n in range(20)], "as names and ids do"),
    ],
)
def test_what_should_not_become_categories_is_refused(cells, message):
    with pytest.raises(InputError, match=message):
        read("Title\na,sick\n" + "".join(f"{cell},no\n" for cell in cells)).kind("a")


@pytest.mark.parametrize(
    "cells", [["1st", "2nd", "3rd"], ["1a", "2b", "3a"], ["36 months", "60 months"], ["T1", "T2"]]
)
def test_grades_and_ranks_are_categories(cells):
    assert read("a,sick\n" + "".join(f"{cell},no\n" for cell in cells)).kind("a") == "text"


def test_accountants_negatives_and_other_digits_are_numbers():
    rows = read("a;sick\n(12);no\n5,5;no\n(1.234,5);no\n7-;no\n\u0661\u0662;no\n")
    assert rows.kind("a") == "numbers"
    assert rows.numbers("a").tolist() == [-12, 5.5, -1234.5, -7, 12]
    with pytest.raises(InputError, match="decimal"):
        read("a;sick\n(1,234);no\n").numbers("a")


def test_a_point_is_not_guessed_to_be_a_decimal_mark():
    for doubtful in ("a;sick\n1.234;no\n", "a\tsick\n1.200\tno\n950\tno\n"):
        with pytest.raises(InputError, match=r"'1\.2..' in column 'a'"):
            read(doubtful).numbers("a")
        assert read(doubtful, **LABELLED, decimal=",").numbers("a")[0] >= 1200
    assert read("a,sick\n1.234,no\n").numbers("a") == [1.234]
    assert read("a;b;sick\n1.234;0.5;no\n", **LABELLED, decimal=",").numbers("a") == [1.234]


@pytest.mark.parametrize(
    ("last", "is_total"),
    [("Total,6,60,", True), ("合计,6,,", True), (",6,60,", True), (",6,61,no", False)],
)
def test_a_row_of_totals_is_left_out_and_said_to_be(last, is_total):
    rows = read(f"id,a,b,sick\np,1,10,no\nq,2,20,no\nr,3,30,yes\n{last}\n")
    assert len(rows) == (3 if is_total else 4)
    assert rows.notices == (("t.csv, line 5: a row of totals is left out.",) if is_total else ())


def test_a_company_called_total_stays():
    assert len(read("firm,a,sick\nShell,1,no\nEni,2,no\nTotal,7,yes\n")) == 3


def test_a_decimal_mark_is_not_guessed():
    doubtful = "a;sick\n1,234;no\n"
    with pytest.raises(InputError, match=r"'1,234' in column 'a'.*data\.decimal"):
        read(doubtful).numbers("a")
    assert read(doubtful, **LABELLED, decimal=".").numbers("a") == [1234]
    assert read(doubtful, **LABELLED, decimal=",").numbers("a") == [1.234]
    assert read("a;b;sick\n1,234;0,5;no\n").numbers("a") == [1.234]
    assert read("a;b;sick\n1,234;0.5;no\n").numbers("a") == [1234]
    with pytest.raises(InputError, match=r"data\.decimal"):
        read("a;b;sick\n1.234;0,5;no\n").numbers("a")


def test_numbers_as_categories_sort_by_size_whatever_their_spelling():
    codes, values = read("a,sick\n10,no\n9.0,no\n9,no\nother,no\n,no\n").categories("a")
    assert (codes.tolist(), values) == ([1, 0, 0, 2, -1], ["9", "10", "other"])


def test_a_workbook_names_the_row_and_does_not_choose_between_sheets():
    book = openpyxl.Workbook()
    for place, value in {"B3": "a", "C3": "sick", "B4": "oops", "C4": "no"}.items():
        book.active[place] = value
    book.create_sheet("notes")["A1"] = "made on Monday"
    book.save("t.xlsx")
    with pytest.raises(InputError, match="row 4: 'oops'"):
        read(Path("t.xlsx")).numbers("a")
    book.copy_worksheet(book.active)
    book.save("t.xlsx")
    with pytest.raises(InputError, match="a table on each of"):
        read(Path("t.xlsx"))


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.csv.gz", "t.npz", "t-ubyte"])
def test_a_file_that_is_not_what_its_name_says_is_refused(name):
    with pytest.raises(InputError, match=name):
        read(CLEAN, name)


def test_a_file_past_the_limit_is_refused_unread():
    with Path("big.csv").open("wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 1 GiB"):
        read(Path("big.csv"))


def test_the_limit_is_on_what_a_file_unpacks_to(monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 5000)
    Path("t.csv.gz").write_bytes(gzip.compress(bytes(10**6)))
    np.savez_compressed("t.npz", x=np.zeros((1000, 100)))
    for name in ("t.csv.gz", "t.npz"):
        with pytest.raises(InputError, match="more than the limit"):
            read(Path(name))
