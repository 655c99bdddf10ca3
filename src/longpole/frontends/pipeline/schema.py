"""The JSON Schema of a pipeline file, for editors.

An editor's YAML parser guesses types, so wherever text is meant a number, a boolean or null is accepted too.
"""

from collections.abc import Mapping
from typing import Any

from longpole.frontends.pipeline.keys import (
    FLAGS,
    HIGHEST_EXIT_CODE,
    IGNORED_PREFIX,
    JOINS,
    TASK_KEYS,
    TOP_KEYS,
    VARIABLE_NAME,
    Key,
)

_Schema = dict[str, Any]


def pipeline_schema() -> _Schema:
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",  # The draft that editors know best.
        "title": "Longpole pipeline",
        "description": "Tasks, and what each waits for.",
        **_keyed(TOP_KEYS),
        "type": ["object", "null"],
        "patternProperties": {f"^{IGNORED_PREFIX}": {"description": "Ignored. A place for YAML anchors."}},
        "definitions": {"task": _keyed(TASK_KEYS)} | _forms(),
    }


def _keyed(keys: Mapping[str, Key]) -> _Schema:
    properties = {}
    for word, key in keys.items():
        forms = [_named(key.form), *([] if key.needs_value else [{"type": "null"}])]
        properties[word] = {"description": key.description, "anyOf": forms}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _forms() -> dict[str, _Schema]:
    text = {"type": ["string", "number", "boolean", "null"]}
    names = _one_or_many(text)
    count = {"type": ["integer", "string"], "minimum": 0, "pattern": r"^\s*[0-9]+(\.0)?\s*$"}
    # The loader has the exact rules for units. These catch words and negative numbers.
    measure = {"type": ["number", "string"], "minimum": 0, "pattern": r"^\s*[0-9.]"}
    duration = measure | {"examples": ["250ms", "90s", "4m", "1h30m"]}
    size = {"memory": measure | {"examples": ["512MB", "2GiB"]}}
    exit_code = count | {"minimum": 1, "maximum": HIGHEST_EXIT_CODE}
    flag_words = "|".join("".join(f"[{c}{c.upper()}]" for c in word) for word in FLAGS)
    task_value = _only("from", text, "The value of this task.")
    setting = _either(text, task_value, _only("outputs", text, "The declared outputs of this task."))
    axis = _either(
        names,
        _only("from", text, "One instance for each line of this task's value."),
        _only("glob", names, "One instance for each matching file."),
    )
    table = {
        "rows": _either(axis)
        | {"description": "A .csv, .tsv or .xlsx table. Each column becomes a variable."},
        "by": _either(axis) | {"description": "The columns of `rows` that name an instance."},
    }
    filled = {"minProperties": 1}
    units = {"type": "array", "items": text}
    return {
        "text": text,
        "command": text,
        "names": names,
        "flag": {"type": ["boolean", "string"], "pattern": rf"^\s*({flag_words})\s*$"},
        "count": count,
        "duration": duration,
        "time_limit": duration | {"exclusiveMinimum": 0},
        "join": {"enum": list(JOINS)},
        "retry_on": _one_or_many(_either(exit_code, {"const": "timeout"})),
        "variables": _variables(text),
        "settings": _variables(setting),
        "foreach": _either(
            _variables(axis) | filled | {"properties": table},
            {"type": "array", "items": _variables(text) | filled},
        ),
        "amounts": _map_of(count) | {"properties": size},
        "capacities": _map_of(_either(count, units, {"type": "string", "pattern": "^[0-9]+ */ *[smh]$"}))
        | {"properties": size | {"cpu": False}},
        "phases": _map_of(names),
        "tasks": _map_of(_either(_named("task"), text)),
    }


def _named(definition: str) -> _Schema:
    return {"$ref": f"#/definitions/{definition}"}


def _either(*forms: _Schema) -> _Schema:
    return {"anyOf": list(forms)}


def _one_or_many(item: _Schema) -> _Schema:
    return _either({"type": "array", "items": item}, item)


def _map_of(value: _Schema) -> _Schema:
    return {"type": "object", "additionalProperties": value}


def _variables(value: _Schema) -> _Schema:
    return _map_of(value) | {"propertyNames": {"pattern": f"^{VARIABLE_NAME}$"}}


def _only(key: str, value: _Schema, description: str) -> _Schema:
    properties = {key: value | {"description": description}}
    return {"type": "object", "properties": properties, "required": [key], "additionalProperties": False}
