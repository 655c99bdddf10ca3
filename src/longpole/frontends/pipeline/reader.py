"""Turns the nodes of a YAML tree into plain values, noting their places and collecting mistakes."""

import re
from collections.abc import Callable
from typing import Final, TypeVar

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from longpole.frontends.pipeline.declarations import KeyPath
from longpole.frontends.pipeline.problems import Problems
from longpole.frontends.pipeline.yaml_mistakes import NO_BREAK, Position, position
from longpole.frontends.pipeline.yaml_tree import is_empty

T = TypeVar("T")

_KINDS: Final[dict[type, str]] = {ScalarNode: "text", SequenceNode: "a list", MappingNode: "a map"}
_CONTROL: Final = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_LONGEST_SHOWN: Final = 80


class Mistake(Exception):
    """Gives up on one value. The list or map that holds it reports this, and goes on to the next."""

    def __init__(self, message: str, node: Node | None = None) -> None:
        self.message, self.node = message, node


def shown(text: str) -> str:
    """Quoted, with characters that cannot be seen spelt out."""
    return repr(text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "…")


def wrong_kind(node: Node, wanted: str) -> Mistake:
    found = "nothing" if is_empty(node) else _KINDS[type(node)]
    return Mistake(f"expected {wanted}, but found {found}", node)


def text(node: Node) -> str:
    if type(node) is not ScalarNode:
        advice = "; if that is text, put it in quotes"
        raise Mistake(wrong_kind(node, "text").message + advice, node)
    value: str = node.value
    if "\0" in value:
        raise Mistake("text cannot hold a NUL character", node)
    if "\xa0" in value and not node.style and re.match(r"-?\xa0|\S+\xa0\Z", value):
        raise Mistake(NO_BREAK, node)
    return value


def name(node: Node) -> str:
    """Text that is not blank."""
    if not (value := text(node)).strip():
        raise Mistake("a name or path cannot be empty", node)
    return value


def check_printable(name: str) -> None:
    if not name.strip():
        raise Mistake("a name cannot be empty")
    if _CONTROL.search(name):
        raise Mistake("a name cannot hold a control character")


def converted(node: Node, convert: Callable[[str], T], wanted: str) -> T:
    """`convert` raises `ValueError` with a message for the user."""
    if type(node) is not ScalarNode or is_empty(node):
        raise wrong_kind(node, wanted)
    try:
        return convert(node.value)
    except ValueError as error:
        raise Mistake(str(error), node) from None


class Reader:
    def __init__(self, problems: Problems) -> None:
        self.problems = problems
        self.places: dict[KeyPath, Position] = {}

    def report(self, place: KeyPath, mistake: Mistake, node: Node) -> None:
        """`node` gives the position, unless the mistake has its own."""
        words = [word if word.isidentifier() else shown(word) for word in place]
        if len(place) > 1 and place[0] == "tasks":
            words[:2] = [f"task {shown(place[1])}"]
        culprit, message = mistake.node or node, mistake.message
        if type(culprit) is ScalarNode and re.match(r"[^\s:]+:\xa0", culprit.value):  # It was meant as a key.
            message = NO_BREAK
        self.problems.add(position(culprit), ": ".join([*words, message]))

    def mapping(
        self, node: Node, place: KeyPath, read: Callable[[Node, KeyPath], T | None], wanted: str
    ) -> dict[str, T]:
        """`read` is given each value and its place, which ends in its key. It returns None to leave it out."""
        if type(node) is not MappingNode:
            raise wrong_kind(node, wanted)
        found: dict[str, T] = {}
        seen: dict[str, Node] = {}
        for key, value in node.value:
            here = place
            try:
                word = text(key)
                if word in seen:
                    line, _ = position(seen[word])
                    raise Mistake(f"duplicate key {shown(word)}, first on line {line}; remove or rename one")
                seen[word] = key
                here = (*place, word)
                self.places[here] = position(key)
                if (result := read(value, here)) is not None:
                    found[word] = result
            except Mistake as mistake:
                self.report(here, mistake, key)
        return found

    def listing(self, node: Node, place: KeyPath, read: Callable[[Node], T]) -> list[T]:
        """One item stands for a list of one."""
        if type(node) is MappingNode:
            raise wrong_kind(node, "a list, such as [a, b]")
        found = []
        for item in node.value if type(node) is SequenceNode else [node]:
            try:
                if is_empty(item):
                    raise Mistake("an item is empty; fill it in or remove it")
                found.append(read(item))
                if type(item) is ScalarNode:
                    self.places.setdefault((*place, item.value), position(item))
            except Mistake as mistake:
                self.report(place, mistake, item)
        return found
