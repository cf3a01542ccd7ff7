import pytest

from otel_dra.exporters.prometheus.page import Renderer
from otel_dra.model.attributes import EMPTY
from otel_dra.model.batch import Batch
from otel_dra.model.catalog.agent import DISCARDED_READINGS
from otel_dra.model.errors import ConfigError, SourceError
from otel_dra.model.settings import Duration
from otel_dra.net.scrape import ClientTls
from otel_dra.node.snapshot import Snapshot
from otel_dra.receivers.prometheus_simple import PrometheusSimpleReceiver
from tests.support.prometheus import Target, component_context

Config = PrometheusSimpleReceiver.Config
NOW = Snapshot(time=1_800_000_000 * 10**9, monotonic=0)
GPU = 'gpu="1",UUID="GPU-a",modelName="NVIDIA A100"'

HARD_PAGE = r"""# HELP notes_total A back\\slash and a\nsecond line.
# TYPE notes_total counter
notes_total{path="C:\\tmp",text="say \"hi\",\nthen } {go} # é"} 12 1799999999000
# TYPE odd gauge
odd{kind="nan"} NaN
odd{kind="high"} +Inf
odd{kind="low"} -Inf
odd{kind="tiny"} 1.5e-09
# TYPE wait_seconds histogram
wait_seconds_bucket{op="read",le="0.25"} 1
wait_seconds_bucket{op="read",le="1"} 4
wait_seconds_bucket{op="read",le="+Inf"} 5
wait_seconds_sum{op="read"} 8.5
wait_seconds_count{op="read"} 5
# TYPE pause summary
pause{quantile="0.5"} 0.01
pause_sum 3
pause_count 200
# TYPE replays counter
replays 3
# TYPE plain untyped
plain 1
"""


class Relay:
    def __init__(self, target, **settings):
        self.context = component_context("prometheus_simple")
        config = Config(target.endpoint, timeout=Duration(30), **settings)
        self.receiver = PrometheusSimpleReceiver(config, self.context)

    def read(self):
        return self.receiver.read(NOW)

    def page(self):
        return Renderer(EMPTY).render(Batch("metrics", NOW.time, self.read().points)).plain().decode()

    def discarded(self, reason):
        return self.context.telemetry.value(DISCARDED_READINGS, source="prometheus_simple", reason=reason)


def test_escapes_nan_histograms_and_timestamps_come_out_as_they_went_in():
    with Target(HARD_PAGE) as target:
        relay = Relay(target)
        assert relay.page() == HARD_PAGE
    assert relay.discarded("malformed") == 0


def test_broken_lines_lose_only_themselves_and_are_counted(caplog):
    lines = HARD_PAGE.splitlines(keepends=True)
    lines[5:5] = ['odd{kind="unclosed} 1\n', 'odd{kind="nan"} 2\n']
    lines[12:12] = ['wait_seconds_bucket{op="read",le="0.5"} many\n']
    with Target("".join(lines)) as target:
        relay = Relay(target)
        assert [relay.page(), relay.page()] == [HARD_PAGE, HARD_PAGE]
    assert relay.discarded("malformed") == 2 * 3
    assert caplog.text.count("first line 6") == 1


def test_only_a_counter_that_ends_in_total_is_a_sum_so_that_push_keeps_every_name():
    with Target(HARD_PAGE) as target:
        instruments = {point.metric.name: point.metric.instrument for point in Relay(target).read().points}
    assert (instruments["notes_total"], instruments["replays"]) == ("counter", "gauge")


def test_names_are_filtered_and_timestamps_can_be_dropped():
    with Target(HARD_PAGE) as target:
        relay = Relay(target, include=("p*", "notes_total"), exclude=("plain",), honor_timestamps=False)
        points = relay.read().points
    assert [point.metric.name for point in points] == ["notes_total", "pause", "pause_sum", "pause_count"]
    assert {point.time for point in points} == {0}


def test_a_series_keeps_its_identity_from_one_read_to_the_next():
    with Target(HARD_PAGE) as target:
        relay = Relay(target)
        first, second = ([(p.metric, p.attributes) for p in relay.read().points] for _ in range(2))
    assert first == second


def test_a_series_with_a_uuid_is_about_that_gpu_or_instance():
    page = f"""DCGM_FI_PROF_GR_ENGINE_ACTIVE{{{GPU},GPU_I_PROFILE="3g.20gb",GPU_I_ID="2"}} 0.25
        DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO{{UUID="GPU-b"}} 0.5
        DCGM_FI_DEV_GPU_TEMP{{UUID="GPU-c"}} 40
        disk_bytes{{uuid="0b1c"}} 1"""
    with Target(page) as target:
        readings = Relay(target).read()
    assert [p.subject and p.subject.id for p in readings.points] == ["GPU-a/gi2", "GPU-b", "GPU-c", None]
    assert [gpu.busy for gpu in readings.relayed_gpus] == [0.25, 0.5, None]
    instance = readings.relayed_gpus[0].device
    assert (instance.parent, instance.gpu_instance, instance.slices, instance.index) == ("GPU-a", 2, 3, 1)


def test_per_pod_copies_become_one_point_with_the_whole_devices_value():
    page = f"""active{{{GPU},team="x",container="c",namespace="n",pod="a",dra_claim_name="k"}} 0.5
        active{{{GPU},team="y",container="c",namespace="n",pod="b",dra_claim_name="k"}} 0.5
        used{{{GPU},pod="a",pod_uid="1",vgpu="0"}} 10
        used{{{GPU},container="",pod=""}} 30
        used{{{GPU},pod="b",pod_uid="2",vgpu="1"}} 20
        xids{{{GPU},xid="13",pod="a"}} 1
        xids{{{GPU},xid="31",pod="a"}} 2"""
    with Target(page) as target:
        relay = Relay(target)
        served = [line for line in relay.page().splitlines() if not line.startswith("#")]
    assert served == [
        f"active{{{GPU}}} 0.5",
        f"used{{{GPU}}} 30",
        f'xids{{{GPU},xid="13"}} 1',
        f'xids{{{GPU},xid="31"}} 2',
    ]
    assert relay.discarded("malformed") == 0


def test_a_held_gpus_health_verdict_keeps_its_labels():
    verdict = 'health_error_category="NONE",health_error_severity="NONE",health_watch="PCIE"'
    with Target(f'health{{{GPU},{verdict},pod="a"}} 0') as target:
        assert Relay(target).page().endswith(f"health{{{GPU},{verdict}}} 0\n")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ('a="1",b="2"', 'b="2",a="1"'),
        ('a="1"', 'a="1",b=""'),
        (f'{GPU},lane="0",pod="a"', f'{GPU},lane="1",pod="a"'),
    ],
)
def test_a_series_that_would_repeat_another_is_left_out_and_counted(first, second):
    with Target(f"x{{{first}}} 1\nx{{{second}}} 2\n") as target:
        relay = Relay(target)
        assert [point.value for point in relay.read().points] == [1]
    assert relay.discarded("malformed") == 1


def test_a_relayed_label_cannot_pose_as_an_identity_attribute():
    with Target('a{UUID="GPU-a",k8s_pod_name="victim",__name__="b"} 1') as target:
        (point,) = Relay(target).read().points
    assert [key for key, _ in point.attributes.items] == [
        "UUID",
        "exported_k8s_pod_name",
        "exported___name__",
    ]


@pytest.mark.parametrize(
    ("value", "reason"), [("NaN", "impossible"), ("42", "impossible"), ("1 1000", "stale")]
)
def test_unusable_activity_does_not_reach_the_ledger(value, reason):
    with Target(f"DCGM_FI_PROF_GR_ENGINE_ACTIVE{{{GPU}}} {value}") as target:
        relay = Relay(target)
        assert [gpu.busy for gpu in relay.read().relayed_gpus] == [None]
    assert relay.discarded(reason) == 1


def test_a_page_with_nothing_readable_is_a_failed_source():
    with Target("<html></html>") as target, pytest.raises(SourceError, match="is a Prometheus page"):
        Relay(target).read()


def test_an_endpoint_is_an_address_or_a_url():
    assert Config("a:1").url == "http://a:1/metrics"
    assert Config("a:1", metrics_path="/m", tls=ClientTls()).url == "https://a:1/m"
    assert Config("https://a:1/own").url == "https://a:1/own"
    with pytest.raises(ConfigError, match=r"receivers\.relay: this is not a URL"):
        PrometheusSimpleReceiver(Config("ftp://a"), component_context("relay"))
