import contextlib
import gzip
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from otel_dra.net.client import HttpClient
from otel_dra.net.server import Response
from otel_dra.net.tls import ClientTls
from tests.net.test_scrape import raw_server
from tests.support.prometheus import Target
from tests.support.waiting import wait_for

UNCHECKED = ClientTls(insecure_skip_verify=True)


def client_of(url, tls=None):
    return contextlib.closing(HttpClient("127.0.0.1", int(url.rpartition(":")[2]), tls))


def get(client, seconds=30, limit=1000):
    return client.request("/metrics", {}, None, deadline=time.monotonic() + seconds, limit=limit)


def test_one_connection_serves_many_requests_and_no_descriptor_is_left():
    accepted = []
    with Target("a 1", tls=lambda: accepted.append(1)) as target:
        before = len(os.listdir("/proc/self/fd"))
        with client_of(target.endpoint) as client:
            assert [get(client).body for _ in range(20)] == [b"a 1"] * 20
        wait_for(lambda: len(os.listdir("/proc/self/fd")) <= before, "both ends to close")
    assert len(accepted) == 1


def test_the_rest_of_a_long_body_is_not_taken_for_the_next_reply():
    with Target("x" * 5000) as target, client_of(target.endpoint) as client:
        assert [(get(client, limit=9).body) for _ in range(2)] == [b"x" * 10] * 2


def test_nothing_is_decompressed():
    packed = gzip.compress(bytes(100_000))
    with Target() as target, client_of(target.endpoint) as client:
        target.page = Response(200, packed, headers={"Content-Encoding": "gzip"})
        assert get(client).body == packed


def test_the_status_holds_where_the_body_never_ends():
    with raw_server(b"HTTP/1.1 200 OK\r\n\r\n", trickle=True) as url, client_of(url) as client:
        reply = get(client, 1)
    assert (reply.status, type(reply.failure)) == (200, TimeoutError)


def test_a_proxy_that_trickles_meets_the_deadline():
    with raw_server(b"HTTP/1.1 200 OK\r\nX-Slow: ", trickle=True) as url, pytest.raises(TimeoutError):
        get(HttpClient("collector.invalid", 443, UNCHECKED, urlsplit(url)), 0.3)


@pytest.mark.parametrize("tls", [None, UNCHECKED])
def test_closing_cuts_short_a_request_or_a_handshake(tls):
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor() as pool:
        client = HttpClient(*silent.getsockname(), tls)
        request = pool.submit(get, client, 600)
        with silent.accept()[0] as peer:
            assert peer.recv(1)
            client.close()
            assert isinstance(request.exception(30), TimeoutError)
    wait_for(
        lambda: not any(isinstance(t, threading.Timer) and t.interval > 500 for t in threading.enumerate())
    )
