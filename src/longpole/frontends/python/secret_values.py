"""Finds the nodes whose values are passed to secret variables of commands or parameters of functions."""

from collections.abc import Iterator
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
    if node._task.settings.command:
        arguments = fill(node._args[0], lambda need: need)
    else:
        arguments = dict(zip(parameter_names(node._task.fn), node._args, strict=False)) | dict(node._kwargs)
    for name, argument in arguments.items():
        needs = [argument] if type(argument) is Node and secrets.may_hold(name) else []
        for need in needs:
            yield need, name
            if need._task.settings.traits.kind is Kind.STEP:
                needs += need._inputs
