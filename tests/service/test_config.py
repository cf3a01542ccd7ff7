import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from otel_dra.model.errors import ConfigError
from otel_dra.model.settings import ByteSize, Duration
from otel_dra.service.agent import Agent
from otel_dra.service.config import load_config
from otel_dra.service.config import text as config_text
from otel_dra.service.resource import make_resource
from tests.support.agent import ROOT

CLEAN = """\
node:
  name: node-a
  api_server: {enabled: false}
  pod_labels: [team]
receivers:
  agent:
processors:
  usage:
    per_holder: false
exporters:
  prometheus:
    endpoint: 127.0.0.1:9400
service:
  interval: 30s
  ledger:
    idle_threshold: 0.1
  pipelines:
    metrics:
      receivers: [agent]
      processors: [usage]
      exporters: [prometheus]
"""


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        file = tmp_path / "agent.yaml"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(file, overrides)

    return load


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        f"---\n{CLEAN}...\n",
        CLEAN.replace("\n", " \t\n"),
        CLEAN.replace("interval: ", "interval:\t").replace("receivers:\n", "receivers:\n\t# a comment\n"),
        CLEAN.replace("false", '"false"').replace("0.1\n", "'0.1'\n"),
        CLEAN.replace("false", "No"),
        CLEAN.replace("agent:\n", "agent: {}\n").replace("30s", "0.5m"),
        "x-shared: &shared {per_holder: false}\n" + CLEAN.replace("per_holder: false", "<<: *shared"),
        json.dumps(yaml.safe_load(CLEAN)),
    ],
    ids=["bom", "crlf", "utf-16", "markers", "trailing", "tabs", "quoted", "no", "empty", "anchors", "json"],
)
def test_a_config_as_people_save_it_reads_like_the_clean_one(load, saved):
    assert load(saved) == load(CLEAN)


BOMB = "x-0: &a0 [x, x]\n" + "".join(
    f"x-{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 40)
)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("per_holder", "per_holdr", 'processors.usage: unknown key "per_holdr"; did you mean "per_holder"?'),
        ("service:", "services:", 'unknown key "services"; did you mean "service"?'),
        ("  agent:", "  nvlm:", 'receivers: unknown type "nvlm"; did you mean "nvml"?'),
        (
            "[usage]",
            "[usag]",
            'metrics.processors: "usag" is not defined under processors; did you mean "usage"?',
        ),
        ("[usage]", "[filter]", '"filter" is not defined under processors; add it there'),
        ("[usage]", "[usage, usage]", "listed twice"),
        ("[agent]", "[]", "receivers: a pipeline needs at least one"),
        ("    metrics:", "    metric:", 'did you mean "metrics"?'),
        ("    metrics:", "    logs:", '"prometheus" cannot take logs'),
        ("30s", "30", 'service.interval: "30" is not a duration'),
        ("30s", "50ms", "interval must be 100ms or more"),
        ("0.1\n", "5\n", "service.ledger: idle_threshold is a fraction"),
        ("0.1\n", "nan\n", '"nan" is not a number'),
        ("[team]", "team", "node.pod_labels: expected a list"),
        (
            "{enabled: false}",
            "{enabled: fals}",
            'node.api_server.enabled: unknown value "fals"; did you mean "false"?',
        ),
        ("  name: node-a\n", "  name: a\n  name: b\n", 'line 3: duplicate key "name"'),
        ("  name: node-a", "\tname: node-a", "line 2: a tab is used for indentation"),
        ("node-a", "${file:/etc/hostname}", "line 2: write a variable as"),
        ("node-a", "[" * 100 + "]" * 100, "deeper than the limit"),
        ("node-a", "&me [*me]", "no complete anchor"),
        ("node-a", "\x00", "line 2: there is a control character"),
        ("node-a", r'"\U99999999"', "line 2: a number or a \\U escape is out of range"),
        ("node-a", r'"\U00110000"', "line 2: a number or a \\U escape is out of range"),
        ("endpoint: ", "endpoint:\xa0", "line 12: there is a no-break space"),
        ("name: ", "name:\xa0", "line 2: there is a no-break space"),
        ("  interval", "\xa0\xa0interval", "line 14: there is a no-break space"),
        ("node:\n", BOMB + "node:\n", "over 50000 values"),
        ("node:\n", "#" * 2**20 + "\nnode:\n", "over the limit of 1 MiB"),
        ("service:", "---\nservice:", "a second document"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_config_names_the_file_the_place_and_the_remedy(load, old, new, message):
    with pytest.raises(ConfigError, match=r"agent\.yaml: ") as error:
        load(CLEAN.replace(old, new))
    assert message in str(error.value)


def test_variables_follow_the_collectors_rules(load, monkeypatch):
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.setenv("LABELS", "[a, b]")
    text = CLEAN.replace("node-a", "${env:UNSET:-x}${env:EMPTY:-y}$${env:KEPT}").replace(
        "[team]", "${env:LABELS}"
    )
    config = load(text.replace("30s", "${env:EMPTY}"))
    assert (config.node.name, config.node.pod_labels, config.service.interval) == (
        "x${env:KEPT}",
        ("a", "b"),
        10,
    )


def test_a_reference_that_is_never_closed_is_text_and_a_quoted_no_break_space_is_kept():
    assert config_text.parse("a: " + "${" * 400_000) == {"a": "${" * 400_000}
    assert config_text.parse('# \xa0\na: "b\xa0c"') == {"a": "b\xa0c"}


@pytest.mark.parametrize(
    ("setting", "shown"),
    [
        ("exporters.otlp_grpc.endpoint=user:S3CRET@host:4317", "[REDACTED]@host:4317"),
        ("exporters.otlp_http.endpoint=https://user:ab/S3CRET@host", "https://[REDACTED]@host"),
        ("receivers.cpuset.driver_metrics_url=http://host/m?token=S3CRET", "http://host/m?[REDACTED]"),
        ("receivers.cpuset.driver_metrics_url=http://u:S3CRET?@host/m?a=b@c&d=S3CRET", "http://[REDACTED]"),
        ("receivers.prometheus_simple={endpoint: 'h:1', metrics_path: '/m?t=S3CRET'}", "/m?[REDACTED]"),
        ("exporters.otlp_grpc.headers={Authorization=Bearer S3CRET}", "{'[REDACTED]': ''}"),
        ("exporters.sdk.arguments.headers={Authorization:Bearer S3CRET}", "{'[REDACTED]': "),
        ("processors.dcgm.pod_labels=['apps?']", "apps?"),
    ],
)
def test_a_secret_in_an_address_or_in_a_headers_name_is_not_printed(load, setting, shown):
    printed = str(load(CLEAN, setting).printable())
    assert ("S3CRET" in printed, shown in printed) == (False, True)


@pytest.mark.parametrize(("protocol", "warnings"), [("http/protobuf", 1), ("grpc", 0), ("", 0)])
def test_a_protocol_variable_that_a_file_overrules_is_warned_of(monkeypatch, caplog, protocol, warnings):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    Agent(load_config(None))
    Agent(load_config(ROOT / "pipelines/default.yaml"))
    said = (
        "OTEL_EXPORTER_OTLP_PROTOCOL is ignored, since the config names otlp_grpc; use the exporter otlp_http"
    )
    assert len(caplog.messages) == caplog.text.count(said) == warnings


def test_set_changes_one_key_of_any_type(load):
    config = load(
        CLEAN,
        "service.interval=1s",
        "node.pod_labels=[a, b]",
        "service.resource.k8s.cluster.name=prod",
        "exporters::prometheus::endpoint=[::1]:9400",
    )
    assert (config.service.interval, config.node.pod_labels) == (1, ("a", "b"))
    assert config.service.resource == {"k8s.cluster.name": "prod"}
    assert config.components["exporters"]["prometheus"].endpoint == "[::1]:9400"


def test_a_printed_config_reads_back_the_same(load):
    config = load_config(None, ["node.name=a$$b"])
    assert load(yaml.safe_dump(config.printable())).printable() == config.printable()


@pytest.mark.parametrize("line", ["headers: {key: hunter2}", "headers: hunter2", "headers: {key: hunter2"])
def test_a_secret_is_neither_printed_nor_quoted_in_an_error(load, line):
    try:
        shown = str(
            load(CLEAN.replace("exporters:\n", f"exporters:\n  otlp_http:\n    {line}\n")).printable()
        )
    except ConfigError as error:
        shown = str(error)
    assert "hunter2" not in shown


@pytest.mark.parametrize(
    ("variables", "exporters"),
    [
        ({}, ["otlp_grpc", "prometheus"]),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf"}, ["otlp_http", "prometheus"]),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318"}, ["otlp_http", "prometheus"]),
        ({"OTEL_EXPORTER_OTLP_LOGS_PROTOCOL": "http/protobuf"}, ["otlp_grpc", "prometheus", "otlp_http"]),
        ({"OTEL_METRICS_EXPORTER": "console", "OTEL_LOGS_EXPORTER": "none"}, ["debug"]),
    ],
)
def test_otel_variables_steer_the_default_pipeline(monkeypatch, variables, exporters):
    for name, value in {**variables, "OTEL_METRIC_EXPORT_INTERVAL": "2500"}.items():
        monkeypatch.setenv(name, value)
    config = load_config(None)
    assert (config.used("exporters"), config.service.interval) == (exporters, 2.5)


def test_the_resource_names_the_node_and_never_the_agents_pod(monkeypatch):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "k8s.pod.name=agent-x,env=prod%20eu,k8s.cluster.name=old")
    resource = dict(make_resource("node-a", {"k8s.cluster.name": "new"}).items)
    assert (resource["env"], resource["k8s.cluster.name"], resource.get("k8s.pod.name")) == (
        "prod eu",
        "new",
        None,
    )
    assert {resource[key] for key in ("service.instance.id", "k8s.node.name", "host.name")} == {"node-a"}


TEXT = st.text(
    st.characters(codec="utf-8", exclude_characters="$", exclude_categories=["C", "Z"]), max_size=8
)
TREES = st.recursive(
    st.none() | TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=12
)


@given(TREES)
def test_any_tree_of_text_survives_the_parser(tree):
    assert config_text.parse(yaml.safe_dump(tree)) == tree


@given(st.text(" \t\n:-[]{},&*<!$#'\"?|>%a1", max_size=30))
def test_any_text_is_parsed_or_refused_with_its_line(text):
    try:
        assert isinstance(config_text.parse(text), dict | list | str | None)
    except ConfigError as error:
        assert str(error).startswith("line ")


@given(st.integers(0, 10**9))
def test_durations_and_sizes_read_back_as_printed(number):
    assert Duration.parse(Duration(number / 1000).text()) == pytest.approx(number / 1000)
    assert ByteSize.parse(ByteSize(number).text()) == number
