import json

import jsonschema
import pytest
import yaml
from frontends.samples import EVERY_KEY, MEANINGS, in_task

from longpole.core.errors import UsageError
from longpole.frontends.pipeline.parser import parse_pipeline
from longpole.frontends.pipeline.schema import pipeline_schema

VALIDATOR = jsonschema.Draft7Validator(pipeline_schema())


def test_the_command_prints_a_valid_schema(project):
    schema = json.loads(project.cli("schema").stdout)
    assert schema == pipeline_schema()
    jsonschema.validators.validator_for(schema, default=None).check_schema(schema)


@pytest.mark.parametrize(
    "source", [EVERY_KEY, "", "tasks: {a: make, b: }", *(in_task(line) for line, _ in MEANINGS)]
)
def test_it_accepts_what_an_editor_makes_of_a_valid_file(source):
    VALIDATOR.validate(yaml.load(source, yaml.CSafeLoader))


@pytest.mark.parametrize(
    "source",
    [
        "jobs: {}",
        "resources: {cpu: 2}",
        "env: {A: {from: a}}",
        "params: {a-b: 1}",
        "tasks: {a: [b]}",
        *map(in_task, ["neds: a", "run: [a]", "retries: -1", "retries: x", "timeout: soon", "timeout: 0"]),
        *map(in_task, ["join: some", "always: maybe", "retry_on: [0]", "retry_on:", "foreach: [a]"]),
        *map(in_task, ["foreach: {}", "env: {A: {form: a}}", "resources: {cpu: 0.5}", "needs: [[a]]"]),
    ],
)
def test_it_refuses_what_the_loader_refuses(source):
    assert not VALIDATOR.is_valid(yaml.safe_load(source))
    with pytest.raises(UsageError):
        parse_pipeline(source.encode(), "f.yaml")
