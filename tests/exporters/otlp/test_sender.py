import itertools
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from otel_dra.exporters.otlp.settings import MIN_REQUEST_BYTES, SendingQueue
from otel_dra.model.batch import Batch, Histogram
from otel_dra.model.catalog import delivery
from otel_dra.service.storage.file import FILE_NAME
from tests.support.delivery import (
    COUNTER,
    GAUGE,
    HANG,
    INVALID,
    SECOND,
    T0,
    UNAVAILABLE,
    ScriptedSink,
    event,
    point,
    reply,
)
from tests.support.waiting import wait_for

SAMPLE = Path(__file__).parents[2] / "data" / "storage-1"


def values(sink, metric=GAUGE):
    return [one.value for one in sink.points(metric.name) if not one.stale]


def test_nothing_is_sent_before_its_commit(push, sink):
    pusher = push("http", endpoint=sink.http_endpoint)
    pusher.exporter.export(Batch("metrics", T0, [point(GAUGE, 1)]))
    pusher.exporter.close(time.monotonic() + 30)
    assert not sink.calls


def test_an_outage_and_a_restart_lose_nothing_and_keep_the_order(push, sink, protocol, tmp_path):
    sink.stop()
    for first in (0, 5):
        pusher = push(protocol, tmp_path, cycles=first, endpoint=sink.endpoint(protocol))
        for value in range(first, first + 5):
            pusher.cycle(point(GAUGE, value), events=[event(str(value))])
        wait_for(pusher.problem)
        if not first:
            pusher.close()
    sink.start()
    pusher.drain()
    assert values(sink) == [int(one.body) for one in sink.events()] == list(range(10))
    wait_for(lambda: pusher.telemetry.value(delivery.QUEUED) == 0 and not pusher.problem())


def test_a_backlog_drains_no_faster_than_the_cap(push, sink):
    pusher = push("http", endpoint=sink.http_endpoint, interval=10, sending_queue=SendingQueue(drain_rate=20))
    for value in range(6):
        pusher.exporter.export(Batch("metrics", T0 + value, [point(GAUGE, value)]))
    pusher.storage.commit()
    pusher.drain()
    assert min(b.at - a.at for a, b in itertools.pairwise(sink.calls)) >= 1 / 20


def test_close_flushes_a_backlog_without_pauses(push, sink, protocol):
    pusher = push(
        protocol, endpoint=sink.endpoint(protocol), interval=3000, sending_queue=SendingQueue(drain_rate=1e-3)
    )
    for value in range(5):
        pusher.exporter.export(Batch("metrics", T0 + value, [point(GAUGE, value)]))
    pusher.storage.commit()
    pusher.close()
    assert values(sink) == list(range(5))


def test_close_does_not_wait_for_a_hung_server_and_says_what_is_lost(push, sink, protocol, caplog):
    sink.otherwise = HANG
    pusher = push(protocol, endpoint=sink.endpoint(protocol), timeout=300)
    pusher.cycle(point(GAUGE, 1))
    wait_for(lambda: sink.calls)
    pusher.close(0.05)
    assert "1 points and events were not delivered and are lost" in caplog.text


def test_a_full_queue_drops_the_oldest_metrics_and_keeps_the_events(push, sink):
    sink.otherwise = UNAVAILABLE
    pusher = push(
        "http", endpoint=sink.http_endpoint, interval=0.005, sending_queue=SendingQueue(max_bytes=3000)
    )
    for value in range(20):
        pusher.cycle(point(GAUGE, value), events=[event(str(value))])
    wait_for(lambda: pusher.queue().size + pusher.queue("logs").size <= 3000)
    sink.otherwise = None
    pusher.drain()
    dropped = pusher.dropped(signal="metrics", reason="queue_full")
    assert 0 < dropped < 20
    assert (values(sink), len(sink.events())) == (list(range(int(dropped), 20)), 20)


def test_events_too_go_from_the_oldest_once_they_fill_the_queue(push, sink):
    sink.otherwise = UNAVAILABLE
    pusher = push(
        "http", endpoint=sink.http_endpoint, interval=0.005, sending_queue=SendingQueue(max_bytes=500)
    )
    for value in range(20):
        pusher.cycle(events=[event(str(value))])
    wait_for(lambda: pusher.queue("logs").size <= 500)
    sink.otherwise = None
    pusher.drain()
    assert [int(one.body) for one in sink.events()] == list(range(int(pusher.dropped(signal="logs")), 20))


def test_expired_deltas_are_folded_in_even_across_a_restart(push, sink, tmp_path):
    settings = {"endpoint": sink.http_endpoint, "temporality": "delta"}
    sink.otherwise = UNAVAILABLE
    pusher = push("http", tmp_path, sending_queue=SendingQueue(max_age=0.05), **settings)
    pusher.cycle(point(COUNTER, 3, T0, id="stays"), point(COUNTER, 4, T0, id="ends"))
    pusher.cycle(point(COUNTER, 5, T0, id="stays"))
    wait_for(lambda: pusher.dropped(reason="expired") == 3)
    pusher.close()
    sink.otherwise = None
    pusher = push("http", tmp_path, cycles=2, **settings)
    pusher.cycle(point(COUNTER, 6, T0, id="stays"))
    pusher.drain()
    assert [(p.attributes["id"], p.start, p.value) for p in sink.points()] == [
        ("stays", T0, 6),
        ("ends", T0, 4),
    ]


def test_only_the_rejected_part_of_a_split_cycle_is_folded(push, sink):
    sink.script.extend([None, INVALID])
    pusher = push(
        "http", endpoint=sink.http_endpoint, temporality="delta", max_request_bytes=MIN_REQUEST_BYTES
    )
    for total in (1, 2):
        pusher.cycle(*(point(COUNTER, total, T0, id=f"{n:0500}") for n in range(100)))
    pusher.drain()
    assert 0 < pusher.dropped() < 100
    assert sum(values(sink, COUNTER)) == 200


def test_starts_and_ends_of_series_carry_over_a_restart(push, sink, tmp_path):
    pusher = push("grpc", tmp_path, endpoint=sink.grpc_endpoint)
    pusher.cycle(point(COUNTER, 100), point(GAUGE, 1))
    pusher.close()
    pusher = push("grpc", tmp_path, cycles=1, endpoint=sink.grpc_endpoint)
    pusher.cycle(point(COUNTER, 110))
    pusher.close()
    assert [(p.start, p.value) for p in sink.points(COUNTER.name)] == [(T0 + SECOND, 100), (T0 + SECOND, 110)]
    assert [p.stale for p in sink.points(GAUGE.name)] == [False, True]


def test_an_agent_that_takes_over_a_directory_pays_the_others_deltas_once(push, sink, tmp_path):
    first = push("http", tmp_path, endpoint=sink.http_endpoint, temporality="delta")
    first.cycle(point(COUNTER, 10, T0))
    first.drain()
    sink.otherwise = UNAVAILABLE
    first.cycle(point(COUNTER, 13, T0))
    first.exporter.close(time.monotonic() + 30)
    sink.otherwise = None
    second = push("http", tmp_path, cycles=10, endpoint=sink.http_endpoint, temporality="delta")
    second.cycle(point(COUNTER, 100, T0 + 10 * SECOND))
    second.drain()
    first.close()
    second.cycle(point(COUNTER, 300, T0 + 10 * SECOND))
    second.drain()
    assert sorted(values(sink, COUNTER)) == [3, 10, 100, 200]
    assert len(second.queue().position()) == 3


def test_counters_that_go_on_from_a_borrowed_ledger_send_no_delta_twice(push, sink, tmp_path):
    settings = {"endpoint": sink.http_endpoint, "temporality": "delta"}
    first = push("http", tmp_path, **settings)
    first.storage.save("ledger", b"totals")
    first.cycle(point(COUNTER, 10, T0))
    first.drain()
    second = push("http", tmp_path, cycles=1, **settings)
    for total in (10, 13):
        second.cycle(point(COUNTER, total, T0))
    second.drain()
    assert values(sink, COUNTER) == [10, 0, 3]


def test_a_server_that_lets_nothing_in_is_told_of_and_does_not_burn_the_backlog(push, sink, protocol, caplog):
    sink.script.append(UNAVAILABLE)
    sink.otherwise = reply(401, "UNAUTHENTICATED")
    pusher = push(protocol, endpoint=sink.endpoint(protocol), sending_queue=SendingQueue(drain_rate=1e4))
    for value in range(30):
        pusher.exporter.export(Batch("metrics", T0 + value, [point(GAUGE, value)]))
    pusher.storage.commit()
    wait_for(lambda: len(sink.calls) >= 4)
    sink.otherwise = None
    pusher.drain()
    assert sink.calls[3].at - sink.calls[2].at >= 0.075  # Half of the longest pause.
    assert values(sink) == list(range(int(pusher.dropped(reason="rejected")), 30))
    assert [caplog.text.count(text) for text in ("are queued meanwhile", "check the credentials")] == [1, 1]


def test_a_backlog_that_is_refused_for_what_it_holds_is_got_through(push, sink):
    sink.script.extend([INVALID] * 10)
    pusher = push(
        "http", endpoint=sink.http_endpoint, interval=3000, sending_queue=SendingQueue(drain_rate=1e4)
    )
    for value in range(11):
        pusher.cycle(point(GAUGE, value))
    pusher.drain()
    assert values(sink) == [10]


@pytest.fixture
def apart(push, sink):
    """An exporter whose events go to a sink of their own."""
    with ScriptedSink() as logs:
        where = {"endpoint": sink.http_endpoint, "logs_endpoint": f"{logs.http_endpoint}/v1/logs"}
        yield push("http", timeout=300, **where), logs


def test_delivered_events_do_not_hide_that_metrics_are_rejected(apart, sink):
    pusher, logs = apart
    sink.otherwise = reply(404)
    pusher.cycle(point(GAUGE, 1))
    pusher.drain()
    pusher.exporter.export(Batch("logs", T0, events=[event("x")]))
    pusher.storage.commit()
    pusher.drain()
    assert (len(logs.events()), "HTTP 404" in pusher.problem()) == (1, True)


def test_a_hung_endpoint_for_events_holds_up_neither_metrics_nor_their_flush(apart, sink):
    pusher, logs = apart
    logs.otherwise = HANG
    pusher.cycle(point(GAUGE, 1), events=[event("x")])
    wait_for(lambda: logs.calls)
    pusher.cycle(point(GAUGE, 2))
    wait_for(lambda: values(sink) == [1, 2], timeout=30)
    pusher.cycle(point(GAUGE, 3))
    with ThreadPoolExecutor() as pool:
        pool.submit(pusher.close, 50)
        wait_for(lambda: values(sink) == [1, 2, 3], timeout=30)
        logs.released.set()


def test_an_entry_that_cannot_be_decoded_does_not_block_the_queue(push, sink):
    pusher = push("http", endpoint=sink.http_endpoint)
    pusher.queue().put(b"nonsense", 7)
    pusher.cycle(point(GAUGE, 1))
    pusher.drain()
    assert (values(sink), pusher.dropped(reason="unreadable")) == ([1], 7)


def test_the_committed_sample_of_format_1_opens_and_drains(push, sink, tmp_path):
    shutil.copy(SAMPLE / FILE_NAME, tmp_path)
    forever = SendingQueue(max_age=1000 * 365 * 86400)
    pusher = push("http", tmp_path, endpoint=sink.http_endpoint, temporality="delta", sending_queue=forever)
    pusher.drain()
    assert pusher.storage.load("sample") == b"a record"
    assert [(p.name, p.attributes, p.value) for p in sink.points()] == [
        ("test.time", {"id": "a"}, 5),
        ("test.duration", {}, Histogram((1.0,), (1, 2), 4.5)),
        ("test.power", {"id": "gone"}, None),
    ]
    assert [(e.body, e.attributes) for e in sink.events()] == [("queued", {"id": "a", "code": 79})]
