"""YAML or JSON as a tree of raw text with positions: within limits, and with its merge keys applied."""

import re
from typing import Final, NoReturn

import yaml
from yaml import MappingNode, Node, ScalarNode

from longpole.frontends.json_text import check_size, json_as_yaml
from longpole.frontends.pipeline.problems import Problems
from longpole.frontends.pipeline.yaml_mistakes import Loader, Position, explain, misread_tokens, position

LARGEST_FILE: Final = 16 * 2**20
DEEPEST: Final = 64
MOST_VALUES: Final = 2_000_000
_CHARACTERS_A_VALUE: Final = 64  # Long text counts as many values, or aliases could repeat it without end.
_TOO_MANY: Final = f"more than the limit of {MOST_VALUES:,} values"
_HARMLESS_TAGS: Final = (None, "tag:yaml.org,2002:str")


class _Refused(Exception):
    def __init__(self, at: Position, message: str) -> None:
        self.at, self.message = at, message


def compose(data: bytes, path: str, problems: Problems) -> Node | None:
    """None for a file with nothing in it. A tree that would mislead is not returned, but raised as problems."""
    check_size(data, path, LARGEST_FILE)
    data = json_as_yaml(data)
    root: Node | None = None
    try:
        root = _Composer(data).get_single_node()
        tidier = _Tidier(problems)
        if root is not None:
            tidier.visit(root)
        # The tree keeps no trace of a lone `!` or of a missing colon, and the tokens are slow to read.
        if tidier.saw_bare_key or re.search(rb"!(?![\w./*$=])", data):
            for at, message in misread_tokens(data):
                problems.add(at, message)
    except _Refused as refusal:
        problems.add(refusal.at, refusal.message)
    except (yaml.MarkedYAMLError, yaml.reader.ReaderError) as error:
        problems.add(*explain(error, data))
    problems.check()
    return root


def is_empty(node: Node) -> bool:
    """Whether nothing was written, not even quotes."""
    return type(node) is ScalarNode and not node.value and not node.style


def _refuse(node: Node, message: str) -> NoReturn:
    raise _Refused(position(node), message)


class _Composer(Loader):  # type: ignore[misc]
    """A composer recurses, and libyaml's on the C stack. Its calls to a resolver keep it in bounds."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._depth = self._count = 0

    def descend_resolver(self, parent: Node, _: object) -> None:
        self._depth += 1
        self._count += 1
        if self._depth > DEEPEST:
            _refuse(parent, f"lists and maps are nested deeper than the limit of {DEEPEST}")
        if self._count > MOST_VALUES:
            _refuse(parent, f"the file holds {_TOO_MANY}")

    def ascend_resolver(self) -> None:
        self._depth -= 1

    def resolve(self, kind: object, value: object, implicit: object) -> None:
        """No type is guessed, so a node has a tag only if one was written."""


class _Tidier:
    """Visits each list and map once, in the order of the file, so an anchor is done before its aliases."""

    def __init__(self, problems: Problems) -> None:
        self.saw_bare_key = False
        self._problems = problems
        self._total = 0  # Values so far, with every alias written out.
        self._sizes: dict[Node, int] = {}

    def visit(self, node: Node) -> None:
        if node.tag not in _HARMLESS_TAGS:
            typed = node.tag.replace("tag:yaml.org,2002:", "!!")
            self._problems.add(position(node), f"YAML reads {typed!r} as a tag; put the text in quotes")
        if type(node) is ScalarNode:
            self._total += 1 + len(node.value) // _CHARACTERS_A_VALUE
        elif node in self._sizes:
            self._total += self._sizes[node] or _refuse(node, "this anchor holds an alias of itself")
        else:
            before, self._sizes[node] = self._total, 0
            self._total += 1
            if type(node) is MappingNode:
                self._visit_map(node)
            else:
                for item in node.value:
                    self.visit(item)
            self._sizes[node] = self._total - before
        if self._total > MOST_VALUES:
            _refuse(node, f"with its aliases written out, the file holds {_TOO_MANY}")

    def _visit_map(self, node: MappingNode) -> None:
        merges = False
        for key, value in node.value:
            self.visit(key)
            self.visit(value)
            merges = merges or _is_merge(key)
            if not value.value and node.flow_style and is_empty(value):
                self.saw_bare_key = True
        if merges:
            self._merge(node)

    def _merge(self, node: Node) -> None:
        """A map's own keys win, then those of earlier sources."""
        taken = {key.value for key, _ in node.value if type(key) is ScalarNode}
        pairs = []
        for key, value in node.value:
            if not _is_merge(key):
                pairs.append((key, value))
                continue
            for source in value.value if type(value) is yaml.SequenceNode else [value]:
                if type(source) is not MappingNode:
                    _refuse(key, "<< takes a map or a list of maps, as in `<<: *defaults`")
                new = [(k, v) for k, v in source.value if type(k) is not ScalarNode or k.value not in taken]
                taken.update(k.value for k, _ in new if type(k) is ScalarNode)
                pairs += new
        node.value = pairs


def _is_merge(key: Node) -> bool:
    return key.value == "<<" and type(key) is ScalarNode and not key.style
