"""The instances that `foreach: {rows: …, by: …}` makes of a table, and the variables that its columns become."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

from longpole.core.errors import UsageError, some_names, suggest
from longpole.frontends.pipeline.table_files import BadTable, Line, read_lines

# A column of one of these names would change how the shell works, or how it finds and starts programs.
_RESERVED: Final = re.compile(
    r"(CD|PYTHON)?PATH|HOME|PWD|TMPDIR|IFS|PS4|SHELL(OPTS)?|E?UID|PPID|GROUPS|RANDOM|SECONDS"
    r"|BASH(OPTS|PID|_\w+)?|(DY)?LD_(PRELOAD|AUDIT|\w*LIBRAR\w+)|LONGPOLE_\w+"
)
_IN_OTHER_QUOTES: Final = re.compile("['\u2018\u201c\u201e].*['\u2019\u201c\u201d]")


class Table(NamedTuple):
    columns: list[str]  # As variable names.
    by: list[str]  # The variables that name an instance.
    rows: list[dict[str, str]]  # The variables of each instance.


def read_table(path: str, shown: str, by: Sequence[str]) -> Table:
    """With no `by`, the first column names each row. Raises `UsageError`, with the line and the cause."""
    try:
        header, *rows = read_lines(path)
        columns = _variables(header)
        places = [_place(name, header, columns) for name in by] or [0]
        groups = _grouped(header, rows, places, may_repeat=bool(by))
    except BadTable as error:
        raise UsageError(f"{shown}:{error.line}: {error}" if error.line else f"{shown}: {error}") from None
    instances = [dict(zip(columns, _merged(group), strict=True)) for group in groups]
    return Table(columns, [columns[place] for place in places], instances)


def _place(name: str, header: Line, columns: list[str]) -> int:
    """`by` may spell a column as its heading or as its variable."""
    for names in (header.cells, columns):
        if name in names:
            return names.index(name)
    alike = {heading.lower(): heading for heading in header.cells}.get(name.lower(), name)
    hint = suggest(alike, header.cells) or f"; it has {some_names(header.cells)}"
    raise BadTable(header.number, f"the header has no column '{name}'{hint}")


def _grouped(header: Line, rows: list[Line], places: list[int], *, may_repeat: bool) -> Iterable[list[Line]]:
    groups: dict[tuple[str, ...], list[Line]] = {}
    for row in rows:
        number, cells = row
        if cells == header.cells:
            raise BadTable(number, "this row repeats the header; delete it")
        if "\0" in "".join(cells):
            raise BadTable(number, "this row holds a NUL byte, which no variable can")
        for place in places:
            if not cells[place] or "\n" in cells[place]:
                fault = "has a line break in it" if cells[place] else "is empty"
                raise BadTable(number, f"'{header.cells[place]}' names the instance, but {fault}")
        group = groups.setdefault(tuple([cells[place] for place in places]), [])
        if group and not may_repeat:
            raise BadTable(
                number,
                f"'{cells[0]}' is on line {group[0].number} and on line {number}; "
                "under `by`, name the columns that tell such rows apart, or the one that groups them",
            )
        group.append(row)
    return groups.values()


def _merged(rows: Sequence[Line]) -> Sequence[str]:
    """Where rows differ in a column, every row has its line, so that the lines of two columns pair up."""
    if len(rows) == 1:
        return rows[0].cells
    columns = zip(*(row.cells for row in rows), strict=True)
    return [cells[0] if len(set(cells)) == 1 else "\n".join(cells) for cells in columns]


def _variables(header: Line) -> list[str]:
    headings: dict[str, str] = {}
    for position, heading in enumerate(header.cells, 1):
        name = _variable(heading) or f"column_{position}"
        if name in headings:
            problem = f"columns '{headings[name]}' and '{heading}' would both be ${name}; rename one"
        elif _RESERVED.fullmatch(name):
            problem = f"column '{heading}' would replace ${name} for the command; rename it"
        elif _IN_OTHER_QUOTES.fullmatch(heading):
            problem = f'the quotes of {heading} would be part of each cell; use "straight double quotes"'
        else:
            headings[name] = heading
            continue
        raise BadTable(header.number, problem)
    return list(headings)


def _variable(heading: str) -> str:
    """`Sample ID` is `Sample_ID`, `Durée (s)` is `Duree_s`, and `2nd` is `_2nd`."""
    letters = (
        letter for letter in unicodedata.normalize("NFKD", heading) if not unicodedata.combining(letter)
    )
    name = "_".join(re.findall(r"(?a)\w+", "".join(letters)))
    return f"_{name}" if name[:1].isdigit() else name
