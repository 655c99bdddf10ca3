"""Whatever a file holds, its reader gives a result or an error that names the file."""

import json
import marshal

import jsonschema
from frontends.samples import EVERY_KEY, recorded_workflow
from hypothesis import given, settings, strategies as st

from longpole.core.errors import UsageError
from longpole.frontends.pipeline.keys import TASK_KEYS, TOP_KEYS
from longpole.frontends.pipeline.parser import parse_pipeline
from longpole.frontends.pipeline.schema import pipeline_schema
from longpole.frontends.timings import parse_timings
from longpole.frontends.wfformat import parse_wfformat

VALIDATOR = jsonschema.Draft7Validator(pipeline_schema())
WORDS = st.sampled_from(
    ["a", "from", "glob", "outputs", "cpu", "memory", "timeout", "any", "1s", "2GiB", "<<"]
)
SCALARS = WORDS | st.none() | st.booleans() | st.integers(-1, 300) | st.floats() | st.text(max_size=4)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=5,
)
PIECES = st.sampled_from([*"[]{}:,-?!&*|>'\"#%\t\n \\", "<<: ", "*shared", "&a ", "! ", "null", "\n---\n"])


@st.composite
def damaged(draw, text):
    data = text.encode(draw(st.sampled_from(["utf-8", "utf-8", "utf-8", "utf-16"])))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        piece = draw(PIECES.map(str.encode) | st.binary(max_size=2))
        data = data[:start] + piece + data[start + draw(st.integers(0, 12)) :]
    return data


def result_of(parse, data):
    try:
        return parse(data, "file")
    except UsageError as error:
        assert all(line.startswith("file:") for line in str(error).split("\n")), error
        return None


@settings(max_examples=1000)
@given(damaged(EVERY_KEY) | st.lists(PIECES | WORDS).map(lambda pieces: "".join(pieces).encode()))
def test_damaged_pipelines(data):
    if pipeline := result_of(parse_pipeline, data):
        assert marshal.loads(marshal.dumps(pipeline.to_plain())) == pipeline.to_plain()


@settings(max_examples=1000)
@given(st.sampled_from([*TOP_KEYS, *TASK_KEYS]), VALUES, st.booleans())
def test_the_schema_accepts_all_that_the_loader_does(key, value, in_task):
    document = {"tasks": {"t": {key: value}}} if in_task or key not in TOP_KEYS else {key: value}
    if result_of(parse_pipeline, json.dumps(document).encode()):
        VALIDATOR.validate(document)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")), st.booleans())
def test_any_text_in_json_arrives_unchanged(text, ascii_only):
    data = json.dumps({"env": {"A": text}}, ensure_ascii=ascii_only).encode()
    assert parse_pipeline(data, "file").env == {"A": text}


@given(damaged('{"a": 1.5, "b@c": 20}') | VALUES.map(lambda value: json.dumps(value).encode()))
def test_damaged_timings(data):
    assert all(0 <= seconds < float("inf") for seconds in (result_of(parse_timings, data) or {}).values())


@st.composite
def workflows_with_a_wrong_field(draw):
    holder = document = recorded_workflow()
    key = draw(st.sampled_from(["workflow", "workflow", "workflow", "schemaVersion"]))
    while isinstance(inner := holder[key], dict | list) and inner and draw(st.integers(0, 5)):
        holder, key = (
            inner,
            draw(st.sampled_from(list(inner) if isinstance(inner, dict) else range(len(inner)))),
        )
    holder[key] = draw(VALUES)
    return json.dumps(document).encode()


@settings(max_examples=500)
@given(damaged(json.dumps(recorded_workflow())) | workflows_with_a_wrong_field())
def test_damaged_workflows(data):
    if graph := result_of(parse_wfformat, data):
        assert all(0 <= cost < float("inf") for cost in graph.costs)
