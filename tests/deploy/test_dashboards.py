"""The dashboards as files. tests/e2e/backends runs their queries."""

import json
import re

import pytest

from deploy.grafana import render

SOURCES = sorted(render.SOURCES.glob("*.yaml"))
FILES = sorted(render.DASHBOARDS.glob("*.json"))
each_dashboard = pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)


def variables(dashboard):
    return {variable["name"] for variable in dashboard["templating"]["list"]}


def test_the_charts_dashboards_are_in_step_with_their_sources():
    rendered = {source.stem: render.render(source) for source in SOURCES}
    assert rendered, "no sources"
    assert {file.stem: file.read_text() for file in FILES} == rendered, "run deploy/grafana/render.py"


@each_dashboard
def test_panels_fill_the_grid_without_a_gap_or_an_overlap(file):
    places = [panel["gridPos"] for panel in json.loads(file.read_text())["panels"]]
    cells = [
        (y, x) for p in places for y in range(p["y"], p["y"] + p["h"]) for x in range(p["x"], p["x"] + p["w"])
    ]
    assert sorted(cells) == [(y, x) for y in range(max(cells)[0] + 1) for x in range(24)]


@each_dashboard
def test_every_variable_is_declared_and_every_link_leads_to_one(file):
    text = file.read_text()
    assert set(re.findall(r"\$\{?([a-z]\w*)", text)) <= variables(json.loads(text))
    dashboards = {d["uid"]: d for d in (json.loads(other.read_text()) for other in FILES)}
    for uid, parameters in re.findall(r'"/d/([\w-]+)\?([^"]*)"', text):
        assert set(re.findall(r"var-(\w+)=", parameters)) <= variables(dashboards[uid])


def test_a_query_gets_its_scope_and_an_optional_suffix_on_metrics_only():
    query = 'sum by (hw_id, <node>) (hw_power_watts{hw_model="hw_x"} and on (hw_id) hw_status)'
    assert render.expand(query, 'a="b"', {"node": "k8s_node_name"}) == (
        'sum by (hw_id, k8s_node_name) ({__name__=~"hw_power(_watts)?", hw_model="hw_x", a="b"} '
        'and on (hw_id) hw_status{a="b"})'
    )


def test_a_metric_that_is_not_in_the_catalogue_is_refused():
    with pytest.raises(KeyError, match="hw_power_volts"):
        render.expand("hw_power_volts", "", {})
