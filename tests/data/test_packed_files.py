"""Files that are tiny, and stand for a table that is not."""

import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hanse.core.errors import InputError
from hanse.data import limits, sources
from hanse.data.reading import Reading

LAST_ROW = 2**20


def read(name):
    return sources.read(name, Reading(needs=["sick"], id="id"), "a")[0]


def repeated(value, rows):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), pa.array([value]))


def parquet(name, column, **options):
    table = pa.table({"sick": column})
    pq.write_table(table, name, compression="zstd", write_statistics=False, **options)
    return name


def xlsx(name, stray=None, styled=None):
    book = openpyxl.Workbook()
    for row in (["dose", "sick"], [1, "no"]):
        book.active.append(row)
    if stray:
        book.active[stray] = "x"
    if styled:
        book.active[styled].number_format = "0.00"
    book.save(name)
    return name


def archive(name, parts):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as file:
        for part, content in parts.items():
            file.writestr(part, content)
    return name


def ods(name, more):
    def cell(text):
        paragraph = f"<text:p>{text}</text:p>"
        return f'<table:table-cell office:value-type="string">{paragraph}</table:table-cell>'

    rows = "".join(f"<table:table-row>{cell(text)}</table:table-row>" for text in ("sick", "no"))
    table = f'<table:table table:name="one">{rows}{more.format(cell=cell("x"))}</table:table>'
    parts = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest/>",
        "content.xml": f"<office:document-content>{table}</office:document-content>",
    }
    return archive(name, parts)


def xlsb_sheet(name, row, column):
    """Write the records of two numbers: in the first cell, and in another."""
    records = b""
    for down, across in ((0, 0), (row - 1, column - 1)):
        records += b"\x00\x11" + struct.pack("<I13x", down)
        records += b"\x05\x10" + struct.pack("<I4xd", across, 1.5)
    return archive(name, {"xl/worksheets/sheet1.bin": records})


def one_long_shared_text(name, length, cells):
    parts = {
        "xl/worksheets/sheet1.xml": "<sheetData>{}</sheetData>".format(
            '<row><c t="s"><v>0</v></c></row>' * cells
        ),
        "xl/sharedStrings.xml": f"<sst><si><t>{'x' * length}</t></si></sst>",
    }
    return archive(name, parts)


EMPTY_ROWS = (
    f'<table:table-row table:number-rows-repeated="{LAST_ROW - 3}">'
    '<table:table-cell table:number-columns-repeated="1024"/></table:table-row>'
)
FAR_CELL = (
    '<table:table-row><table:table-cell table:number-columns-repeated="94"/>{cell}'
    "</table:table-row>"
)

UNDER_A_CAP = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
from hanse import InputError
from hanse.data import reading, sources
for name in sys.argv[1:]:
    try:
        print(name, "has rows:", len(sources.read(name, reading.Reading(["sick"]), "a")[0]))
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds a process to a memory cap")
def test_each_is_refused_or_read_within_two_gigabytes():
    long, far = repeated("x" * 500_000, 20_000), "reaches to row 1048576 and to column CQ"
    in_one_list = pa.ListArray.from_arrays([0, len(long)], long)
    expected = {
        parquet("plain.parquet", long, store_schema=False): "unpacks to 10,000,000,000",
        parquet("typed.parquet", long): "unpacks to 10,000,000,000",
        parquet("list.parquet", in_one_list, store_schema=False): "unpacks to 10,000,000,000",
        xlsx("stray.xlsx", stray="CQ1048576"): far,
        ods("stray.ods", EMPTY_ROWS + FAR_CELL): far,
        xlsb_sheet("stray.xlsb", LAST_ROW, 95): far,
        one_long_shared_text("shared.xlsx", 500_000, 10_000): "more than the limit of 1 GiB",
    }
    pq.write_table(pa.table({"sick": long[:2000]}), "within.parquet", compression="none")
    expected["within.parquet"] = "has rows: 2000"
    done = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP, *expected], capture_output=True, text=True, check=True
    )
    for line, (name, said) in zip(done.stdout.splitlines(), expected.items(), strict=True):
        assert line.startswith(name)
        assert said in line


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (pa.array(np.zeros(500_000)), {}),
        (pa.array([b"x" * 2000] * 2000, pa.binary(2000)), {}),
        (pa.array(['"' + "x" * 2000 + '"'] * 2000, pa.json_()), {}),
        (
            pa.array(["x" * 2000] * 2000),
            {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"},
        ),
    ],
    ids=["numbers", "fixed length", "json", "prefixes"],
)
def test_every_way_that_parquet_packs_a_repeat_is_measured(column, options, monkeypatch):
    assert len(read(parquet("t.parquet", column, **options))) == len(column)
    monkeypatch.setattr(limits, "SMALL_BYTES", 10**5)
    monkeypatch.setattr(limits, "PACKING", 100)
    monkeypatch.setattr(
        pq.ParquetFile, "read_row_group", lambda *_: pytest.fail("it was read whole")
    )
    with pytest.raises(InputError, match="100 times a file's size"):
        read("t.parquet")


def test_text_in_dictionaries_gives_the_cells_that_it_gives_written_out():
    table = pa.table(
        {
            "id": ["b", "a", None, "c", "b"],
            "sick": ["yes", None, " no", "NA", "yes"],
            "dose": ["1,5", "2", None, "1,5", "?"],
            "raw": [b"p", b"q", None, b"p", b""],
            "tags": [["a"], [], None, ["a", "b"], ["a"]],
            "blank": pa.array([None] * 5, pa.string()),
        }
    )
    pq.write_table(table, "t.parquet", row_group_size=2)
    stored, given = read("t.parquet"), read(table)
    assert stored.ids.tolist() == given.ids.tolist()
    for name, cells in given.cells.items():
        np.testing.assert_equal(vars(stored.cells[name]), vars(cells))


def test_empty_cells_far_from_the_table_are_no_strays():
    assert len(read(xlsx("t.xlsx", styled="CQ1048576"))) == 1
    assert len(read(ods("t.ods", EMPTY_ROWS))) == 1


def test_a_workbook_with_a_broken_sheet_is_named():
    archive("t.xlsx", {"xl/worksheets/sheet1.xml": "<sheetData><row>"})
    with pytest.raises(InputError, match=r"t\.xlsx is not a readable workbook"):
        read(Path("t.xlsx"))
