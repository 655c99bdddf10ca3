"""Says what to do about text that YAML rejects, or reads in a way that its writer did not mean."""

import re
from collections.abc import Iterator
from typing import Any, Final

import yaml

from longpole.frontends.json_text import foreign_line

Position = tuple[int, int]
# A PyYAML that was built without libyaml is ten times slower, and words its errors a little differently.
Loader: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)

_QUOTE: Final = "put the text in quotes"
NO_BREAK: Final = "the line has a no-break space, which YAML does not take for a space"
# libyaml's words, then what the line holds from the place of the error on, then the advice.
_ADVICE: Final = (
    ("another document", "", "a pipeline is one YAML document; remove this `---`"),
    ("nesting depth", "", "lists and maps are nested deeper than the limit"),
    ("sequence entries", "", f"start a list on a new line, or write [a, b]; if this is text, {_QUOTE}"),
    ("tab character", "", "YAML is indented with spaces; replace the tab"),
    ("", r"\t", "YAML is indented with spaces; replace the tab"),
    ("undefined alias", "", f"no anchor above has this name; if it is a glob, {_QUOTE}"),
    ("scanning an alias", "", f"YAML reads a leading * as an alias; {_QUOTE}"),
    ("scanning an anchor", "", "YAML reads this & as an anchor; put all of the text in quotes"),
    ("a tag|tag handle", "", f"YAML reads a leading ! as a tag; {_QUOTE}"),
    ("cannot start any token", "[@`%]", f"text cannot start with this character; {_QUOTE}"),
    ("mapping values", "", f"if this `: ` is part of the text, {_QUOTE}; otherwise check the indentation"),
    ("parsing a flow", r"[\[{]", f"inside [ ] or {{ }}, text such as ${{x}} holds brackets; {_QUOTE}"),
    ("unknown escape|hexdecimal", "", "in double quotes \\ starts an escape; use single quotes"),
    ("Unicode character escape", "", "this escape is not a whole character; type the character itself"),
    ("scanning a block scalar", "", f"after | or >, start a new line; if it is part of the text, {_QUOTE}"),
    ("scanning a quoted", "", "a quote is not closed"),
    ("parsing a flow", "", f"close the bracket or add a comma; if this is text, {_QUOTE}"),
    ("simple key", "", "write `key: value`, with a space after the colon, or start a script with `run: |`"),
    (
        "parsing a block",
        "",
        "check the indentation; if the text starts with a quote or a bracket, put all of it in quotes",
    ),
)


def position(marked: Any) -> Position:
    """Where a node or token starts, from 1."""
    mark = marked.start_mark
    return mark.line + 1, mark.column + 1


def explain(error: yaml.MarkedYAMLError | yaml.reader.ReaderError, data: bytes) -> tuple[Position, str]:
    if isinstance(error, yaml.reader.ReaderError):
        lines = (data[: error.position] + b".").splitlines()
        advice = "remove the character, or save the file as UTF-8"
        return (len(lines), len(lines[-1].decode(errors="replace"))), f"{error.reason}; {advice}"
    words = [error.problem, error.context]
    said = " ".join(filter(None, words[::-1] if isinstance(error, yaml.composer.ComposerError) else words))
    # These errors are noticed some way after their cause.
    is_late = re.search("simple key|end of stream|scanning an a|a tag", said)
    mark = (is_late and error.context_mark) or error.problem_mark
    assert mark is not None
    # A comment passes for text, so the error that it causes may come two lines later.
    first = max(mark.line - 2, 0)
    nearby = [line.decode("utf-8-sig", "replace") for line in data.splitlines()[first : mark.line + 1]]
    for number, line in enumerate(nearby, first + 1):
        if foreign := foreign_line(line.lstrip()):
            return (number, len(line) - len(line.lstrip()) + 1), f"{foreign} (YAML: {said})"
        if ":\xa0" in line:
            return (number, line.index(":\xa0") + 2), f"{said}; {NO_BREAK}"
    line = "".join(nearby[mark.line - first :])
    at, rest = (mark.line + 1, mark.column + 1), line[mark.column :]
    if (opened := error.context_mark) and "flow" in said and opened.line != mark.line:
        said += f" that starts on line {opened.line + 1}"
    if "\xa0" in line:
        return at, f"{said}; {NO_BREAK}"
    for heard, ahead, advice in _ADVICE:
        if re.search(heard, said) and re.match(ahead, rest):
            return at, f"{advice} (YAML: {said})"
    return at, f"not valid YAML: {said}"


def misread_tokens(data: bytes) -> Iterator[tuple[Position, str]]:
    """`run: ! grep x` would lose its `!`, and `{A: x, y}` would end the text at the comma."""
    brackets: list[type] = []
    previous: type | None = None
    token: Any
    for token in yaml.scan(data, Loader):
        kind = type(token)
        if kind is yaml.ScalarToken:
            starts_entry = previous in (yaml.FlowEntryToken, yaml.FlowMappingStartToken)
            if starts_entry and brackets[-1] is yaml.FlowMappingStartToken:
                advice = f"write `key: value`, or if a comma or brace is part of the text, {_QUOTE}"
                advice = NO_BREAK if ":\xa0" in token.value else advice
                yield position(token), f"{token.value[:60]!r} stands alone inside {{ }}; {advice}"
        elif kind is yaml.TagToken and token.value == (None, "!"):
            yield position(token), f"YAML reads a leading ! as a tag; {_QUOTE}"
        elif kind in (yaml.FlowMappingStartToken, yaml.FlowSequenceStartToken):
            brackets.append(kind)
        elif kind in (yaml.FlowMappingEndToken, yaml.FlowSequenceEndToken):
            brackets.pop()
        previous = kind
