"""Reads a .csv, .tsv or .xlsx file as lines of text cells. What could be read in two ways is refused."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, Final, NamedTuple

LARGEST_TABLE: Final = 64 << 20
_MOST_CELLS: Final = 20_000_000  # In a workbook, where a few bytes can stand for a row of empty ones.
_SEPARATORS: Final = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_TITLE_HINT: Final = "; if that line is a title or a comment, delete it"


class BadTable(Exception):
    def __init__(self, line: int | None, message: str) -> None:
        super().__init__(message)
        self.line = line


class Line(NamedTuple):
    number: int
    cells: list[str]


def read_lines(path: str) -> list[Line]:
    """The header and then the rows, all of one length. Empty rows and columns are left out."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in (".csv", ".tsv", ".xlsx"):
        raise BadTable(None, "a table must be a .csv, .tsv or .xlsx file")
    try:
        with open(path, "rb") as file:
            data = file.read(LARGEST_TABLE + 1)
    except OSError as error:
        raise BadTable(None, f"cannot read the table: {error.strerror}") from None
    _check_size(len(data))
    if not (lines := _parsed(data, suffix)):
        raise BadTable(None, "the table is empty; it needs at least a header")
    return lines


@lru_cache(maxsize=1)  # Several tasks usually share one table.
def _parsed(data: bytes, suffix: str) -> list[Line]:
    return _aligned(_sheet_rows(data), may_be_short=True) if suffix == ".xlsx" else _divided(_decoded(data))


def _check_size(size: int) -> None:
    if size > LARGEST_TABLE:
        raise BadTable(None, f"the table is past the limit of {LARGEST_TABLE >> 20} MiB")


def _aligned(rows: Iterable[Line], *, may_be_short: bool = False) -> list[Line]:
    lines: list[Line] = []
    places: list[int] = []  # Of the columns that have a heading.
    for number, typed in rows:
        if not any(cells := list(map(str.strip, typed))):
            continue
        places = places or [place for place, heading in enumerate(cells) if heading]
        if len(cells) <= places[-1] and not may_be_short:
            expected = f"the header on line {lines[0].number} has {places[-1] + 1}"
            raise BadTable(number, f"this row has {len(cells)} of its cells, where {expected}")
        kept = [cells[place] if place < len(cells) else "" for place in places]
        if len(kept) - kept.count("") < len(cells) - cells.count(""):
            stray = next(place for place, cell in enumerate(cells) if cell and place not in places)
            hint = (
                _TITLE_HINT
                if len(places) == 1
                else "; add one, or put a cell that holds a separator in quotes"
            )
            column = f"column {stray + 1}, which has no heading on line {lines[0].number}"
            raise BadTable(number, f"'{cells[stray]}' is in {column}{hint}")
        lines.append(Line(number, kept))
    return lines


def _decoded(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))  # UTF-8, 16 or 32, with or without a mark.
    except UnicodeDecodeError as error:
        line = len((error.object[: error.start] + b".").splitlines())
        raise BadTable(line, "this line is not UTF-8 text; save the table as 'CSV UTF-8'") from None


def _divided(text: str) -> list[Line]:
    """The separator is the one that divides the header, and every row into as many cells."""
    header = next(iter(text.lstrip().splitlines()), "")
    separators = sorted(filter(text.__contains__, _SEPARATORS), key=header.count, reverse=True) or [","]
    readings, errors = {}, []
    for separator in separators:
        try:
            readings[separator] = _aligned(_text_rows(text, separator))
        except BadTable as error:
            errors.append(error)
    dividing = [separator for separator, lines in readings.items() if lines and len(lines[0].cells) > 1]
    if len(dividing) > 1:
        either = " or by ".join(map(_SEPARATORS.__getitem__, dividing))
        line = readings[dividing[0]][0].number
        raise BadTable(line, f"the cells could be divided by {either}; put the headings in double quotes")
    if errors and not dividing:
        raise errors[0]
    return readings[(dividing or separators)[0]]


def _text_rows(text: str, separator: str) -> Iterator[Line]:
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, strict=True
    )
    number = 1
    try:
        for cells in reader:
            yield Line(number, cells)
            number = reader.line_num + 1
    except csv.Error as error:
        raise BadTable(number, f"this row cannot be read ({error}); check its quotes") from None


def _sheet_rows(data: bytes) -> list[Line]:
    """The first sheet that is not hidden."""
    import warnings
    from zipfile import ZipFile

    from openpyxl import load_workbook

    try:
        _check_size(sum(member.file_size for member in ZipFile(io.BytesIO(data)).infolist()))
        with warnings.catch_warnings(action="ignore"):  # They are about styles, and features for editing.
            book = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            sheet: Any = next(sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
            sheet.reset_dimensions()  # Some programs write wrong ones.
            rows, count = [], 0
            for number, row in enumerate(sheet.iter_rows(), 1):
                if (count := count + len(row) + 1) > _MOST_CELLS:
                    raise BadTable(number, f"the sheet is past the limit of {_MOST_CELLS:,} cells")
                rows.append(Line(number, list(map(_shown, row))))
    except BadTable:
        raise
    except Exception as error:  # A damaged workbook can fail in the zip, the XML or the library.
        raise BadTable(None, f"cannot read it as a workbook ({error})") from None
    return rows


def _shown(cell: Any) -> str:
    """A number keeps the zeros that its format gives it, as in 007 and 1.10."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if zeros := re.fullmatch(r"0+(?:\.(0+))?", cell.number_format):
            padded = f"{value:0{len(zeros[0])}.{len(zeros[1] or '')}f}"
            if float(padded) == value:
                return padded
        return f"{value:.15g}" if isinstance(value, float) else str(value)
    return "" if value is None else str(value).removesuffix(" 00:00:00" if cell.is_date else "")
