import threading
import time
from types import SimpleNamespace

from otel_dra.model.batch import Batch
from otel_dra.model.catalog import delivery
from otel_dra.model.errors import SourceError
from otel_dra.model.telemetry import Telemetry
from otel_dra.service import outlet
from tests.support.delivery import GAUGE, T0, event, point
from tests.support.waiting import wait_for

METRICS, LOGS = Batch("metrics", T0, [point(GAUGE, 1)]), Batch("logs", T0, events=[event("x")])


def started(export, **traits):
    telemetry = Telemetry()
    way = outlet.Outlet("x", SimpleNamespace(export=export, **traits), telemetry)
    way.start()
    return way, telemetry


def test_delivered_events_do_not_hide_that_metrics_failed():
    def export(batch):
        if batch.signal == "metrics":
            raise SourceError("refused")

    way, telemetry = started(export)
    way.send([METRICS])
    way.send([LOGS])
    way.close(time.monotonic() + 60)
    assert (telemetry.value(delivery.SENT), telemetry.exporters["x"].problem) == (1, "refused")


def test_events_that_hang_hold_up_no_metrics_where_the_exporter_takes_both_at_once():
    released = threading.Event()
    way, telemetry = started(lambda batch: batch.points or released.wait(), concurrent_signals=True)
    way.send([LOGS])
    way.send([METRICS])
    wait_for(lambda: telemetry.value(delivery.SENT, signal="metrics"))
    assert not way.flush(0)
    released.set()
    way.close(time.monotonic() + 60)
    assert telemetry.value(delivery.SENT) == 2


def test_series_past_the_limit_are_cut_counted_and_told_of_once(monkeypatch, caplog):
    monkeypatch.setattr(outlet, "MAX_SERIES", 3)
    given = []
    way, telemetry = started(given.append, queued=True)
    for _ in range(2):
        way.send([Batch("metrics", T0, [point(GAUGE, n, id=n) for n in range(5)])])
    assert [[one.value for one in batch.points] for batch in given] == [[0, 1, 2]] * 2
    assert telemetry.value(delivery.DROPPED, reason="too_many_series") == 4
    assert caplog.text.count("over 3 series") == 1
