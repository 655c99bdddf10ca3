"""Finds the nodes and the text that are passed to secret variables of commands or parameters of functions."""

import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

from longpole.core.traits import Kind
from longpole.frontends.python.arguments import fill
from longpole.frontends.python.nodes import Maker, Node
from longpole.model.functions import code_of, parameter_names
from longpole.secrets.variables import SecretVariables


def takes_secrets(task: Maker, secrets: SecretVariables) -> bool:
    if task.settings.command:
        return True
    code = code_of(task.fn)
    return bool(
        code and any(map(secrets.may_hold, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]))
    )


def nodes_passed_to_secrets(node: Node[Any], secrets: SecretVariables) -> Iterator[tuple[Node[Any], str]]:
    """Each with the secret's name. If one is a part of another's value, that other comes too."""
    for name, argument in _arguments(node).items():
        needs = [argument] if type(argument) is Node and secrets.may_hold(name) else []
        for need in needs:
            yield need, name
            if need._task.settings.traits.kind is Kind.STEP:
                needs += need._inputs


def text_passed_to_secrets(node: Node[Any], secrets: SecretVariables) -> dict[str, str]:
    """Such as a password from a prompt or a vault. What the script spells, such as an `eos_token`, is none."""
    script = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    return {
        name: value
        for name, value in _arguments(node).items()
        if isinstance(value, str) and secrets.may_hold(name) and value not in _source(script)
    }


@cache
def _source(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _arguments(node: Node[Any]) -> dict[str, Any]:
    if node._task.settings.command:
        return dict(fill(node._args[0], lambda need: need))
    return dict(zip(parameter_names(node._task.fn), node._args, strict=False)) | dict(node._kwargs)
