"""Runs `doctor` in this process, and reads its JSON."""

import json
import os
import re

import pytest
from click.testing import CliRunner

from otel_dra.cli.doctor import command
from tests.support.agent import ROOT

SCHEMA = json.loads((ROOT / "deploy/helm/otel-dra/values.schema.json").read_text())


def invoke(config, directory, *arguments):
    """`config` is a file, or plain values for one."""
    if isinstance(config, dict):
        file = directory / "doctor.yaml"
        file.write_text(json.dumps(config))
        config = file
    return CliRunner().invoke(command, ["--config", str(config), "--timeout=30", *arguments])


class Outcome:
    def __init__(self, config, directory, *arguments):
        result = invoke(config, directory, "--format=json", *arguments)
        assert result.output.startswith("{"), repr(result.exception)
        self.status, self.text = result.exit_code, result.output
        self.findings = json.loads(self.text)["findings"]
        self.by_cause = {one["cause"]: one for one in self.findings if one["cause"]}
        self.causes = set(self.by_cause)
        for one in self.by_cause.values():
            assert all(map(is_chart_value, one["remedy"]["chart_values"])), one

    def of(self, check):
        (only,) = (one for one in self.findings if one["check"] == check)
        return only

    def chart_values(self, cause):
        return self.by_cause[cause]["remedy"]["chart_values"]


def is_chart_value(assignment):
    """Whether the chart's schema has the key of `KEY=VALUE`, and allows the value where it lists them."""
    key, _, value = assignment.partition("=")

    def follow(schema):
        return SCHEMA["definitions"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema

    schema = SCHEMA
    for name in re.split(r"(?<!\\)\.", key.partition("[")[0]):
        if name not in schema.get("propertyNames", {}).get("enum", [name]):
            return False
        schema = schema.get("properties", {}).get(name, schema.get("additionalProperties", True))
        if isinstance(schema, bool):
            return schema
        schema = follow(schema)
    return value in schema.get("enum", [value])


@pytest.fixture(autouse=True)
def alone(monkeypatch, tmp_path_factory):
    """No proxy, and out of sight of other tests' agents."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("POD_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("t")))
