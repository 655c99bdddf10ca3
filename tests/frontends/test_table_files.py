"""Tables as people save them: each gives the same instances, or a message with the line and the cause."""

import datetime
import zipfile

import openpyxl
import pytest

from longpole.core.errors import UsageError
from longpole.frontends.pipeline.tables import read_table

SHEET = "sample,lane,word\nS1,L1,Zoë\nS1,L2,two\n007,L1,1.10\n"
ROWS = [
    {"sample": "S1", "lane": "L1\nL2", "word": "Zoë\ntwo"},
    {"sample": "007", "lane": "L1", "word": "1.10"},
]


@pytest.fixture
def read(tmp_path):
    def read(content, by=("sample",), name="s.csv"):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(str(tmp_path / name), name, by)

    return read


@pytest.mark.parametrize(
    "saved",
    [
        SHEET,
        SHEET.rstrip(),
        "\ufeff" + SHEET.replace("\n", "\r\n"),
        SHEET.replace("\n", "\r"),
        SHEET.replace(",", "\t").encode("utf-16"),
        SHEET.replace(",", ";"),
        SHEET.replace(",", " , ").replace("\n", "\xa0\n"),
        SHEET.replace("\n", ",,\n"),
        "\n,,\n" + SHEET.replace("\n", "\n\n") + ",,\n",
        '"' + SHEET.replace(",", '", "').replace("\n", '"\n"')[:-1],
    ],
)
def test_the_way_that_it_was_saved_makes_no_difference(read, saved):
    assert read(saved).rows == ROWS


def test_a_separator_in_a_cell_is_text(read):
    assert read("sample;size, in mm\nA;1\nB;2,5\n").rows[1] == {"sample": "B", "size_in_mm": "2,5"}
    assert read('sample\n"a,b"\n').rows == [{"sample": "a,b"}]


def test_the_lines_of_a_group_pair_up(read):
    assert read("sample,a,b\nS,1,x\nS,1,\nS,2,x\n").rows == [{"sample": "S", "a": "1\n1\n2", "b": "x\n\nx"}]


def test_headings_become_variables(read):
    table = read("Sample ID,Durée (s),2nd,名前,path\nA,1,2,3,4\n", by=["Sample ID", "Duree_s"])
    assert table.columns == ["Sample_ID", "Duree_s", "_2nd", "column_4", "path"]
    assert table.by == ["Sample_ID", "Duree_s"]


@pytest.mark.parametrize(
    ("saved", "by", "message"),
    [
        (SHEET, [], "s.csv:3: 'S1' is on line 2 and on line 3"),
        (SHEET, ["smaple"], "s.csv:1: the header has no column 'smaple'; did you mean 'sample'?"),
        (SHEET.upper(), ["sample"], "did you mean 'SAMPLE'?"),
        (SHEET.encode("cp1252"), [], "s.csv:2: this line is not UTF-8"),
        (
            "Run 7\n" + SHEET.replace(",", ";"),
            [],
            "s.csv:2: 'lane' is in column 2, .* line 1; if that line is a title",
        ),
        ("Run 7,,\n" + SHEET, [], "s.csv:2: .* is a title"),
        (
            SHEET + "S2,L1\n",
            ["sample"],
            "s.csv:5: this row has 2 of its cells, where the header on line 1 has 3",
        ),
        (SHEET + "S2,L1,1,5\n", ["sample"], "s.csv:5: '5' is in column 4"),
        (SHEET + 'S2,L1,"open\nS3,L1,x\n', ["sample"], "s.csv:5: .* check its quotes"),
        (SHEET + ",L1,x\n", ["sample"], "s.csv:5: 'sample' names the instance, but is empty"),
        (SHEET + SHEET, ["sample"], "s.csv:5: this row repeats the header"),
        (SHEET + "S2,L1,\0\n", ["sample"], "s.csv:5: .* NUL"),
        ("a;b,c\n1;2,3\n", [], "s.csv:1: the cells could be divided by commas or by semicolons"),
        ("id,PATH\n", [], r"s.csv:1: column 'PATH' would replace \$PATH"),
        ("a b,a-b\n", [], r"s.csv:1: columns 'a b' and 'a-b' would both be \$a_b"),
        ("'a','b'\n'1','2'\n", [], "s.csv:1: the quotes of 'a'"),
        ("\n", [], "s.csv: the table is empty"),
        (None, [], "s.csv: cannot read the table: No such file"),
    ],
)
def test_what_is_unclear_is_refused(read, saved, by, message):
    with pytest.raises(UsageError, match=message):
        read(saved, by)


def test_a_workbook_gives_its_cells_as_they_are_shown(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["sample", "dose", "count", "day", "done", "note"])
    book.active.append([7, 1.1, 3.0, datetime.date(2024, 2, 1), True])
    book.active.append(["010", 0.125, 0.1 + 0.2, datetime.datetime(2024, 2, 1, 9), False, " x "])
    book.active["A2"].number_format = "000"
    book.active["B2"].number_format = book.active["B3"].number_format = "0.00"
    book.save(tmp_path / "s.xlsx")
    assert [list(row.values()) for row in read(None, name="s.xlsx").rows] == [
        ["007", "1.10", "3", "2024-02-01", "TRUE", ""],
        ["010", "0.125", "0.3", "2024-02-01 09:00:00", "FALSE", "x"],
    ]
    with pytest.raises(UsageError, match=r"s\.xlsx: cannot read it as a workbook"):
        read(SHEET, name="s.xlsx")


def test_a_table_past_the_limit_is_refused_even_if_it_is_compressed(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "s.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("sheet.xml", bytes(65 << 20))
    with open(tmp_path / "s.csv", "wb") as file:
        file.truncate(65 << 20)
    for name in ("s.xlsx", "s.csv"):
        with pytest.raises(UsageError, match="past the limit of 64 MiB"):
            read(None, name=name)
