import re
from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_dra.allocation.values import UNRESOLVED
from otel_dra.cli.doctor.causes import CAUSES
from otel_dra.cli.doctor.findings import found
from otel_dra.cli.doctor.neighbour import option
from tests.support.agent import ROOT
from tests.support.doctor import is_chart_value

EXPORTER = "config.exporters.otlp_http"


@pytest.mark.parametrize("cause", CAUSES)
def test_every_cause_has_a_command_or_values_that_the_chart_takes(cause):
    remedy = CAUSES[cause][1]
    blanks = defaultdict(lambda: "x", key=EXPORTER, endpoint=f"{EXPORTER}.endpoint")
    assert remedy.chart_values or remedy.commands
    assert [value for value in remedy.chart_values if not is_chart_value(value.format_map(blanks))] == []
    for preset in re.findall(r"presets/[\w-]+\.yaml", remedy.advice):
        assert (ROOT / "deploy/helm/otel-dra" / preset).exists()


@pytest.mark.parametrize("value", ["hostPid=true", "nvml.route=host", "nvml.path=x", "config.exporter.a=b"])
def test_a_value_that_the_chart_lacks_would_be_noticed(value):
    assert not is_chart_value(value)


def test_the_manual_has_every_cause_and_each_unresolved_reason_is_one():
    page = (ROOT / "docs/doctor.md").read_text()
    assert [cause for cause in CAUSES if f"`{cause}`" not in page] == []
    assert set(UNRESOLVED) <= set(CAUSES)


@given(st.text())
def test_no_text_reaches_a_finding_unescaped(text):
    finding = found("unsupported_id", text, holder=text)
    assert all(part.isprintable() for part in (finding.detail, *finding.remedy.commands))


@given(st.lists(st.text("ab-= ")), st.text())
def test_an_option_is_found_in_either_spelling(others, value):
    assert option(others, "--config") is None
    assert option([*others, "--config", value], "--config") == value
    assert option([*others, f"--config={value}"], "--config") == value
