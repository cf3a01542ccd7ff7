import contextlib
import http.client
import socket
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_dra.model.errors import StartError
from otel_dra.net.server import MAX_REQUEST_BYTES, HttpServer, Response, parse_endpoint, parse_request
from tests.support.prometheus import get
from tests.support.waiting import wait_for

LARGE = b"x" * 32 * 2**20  # More than the socket buffers hold.


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:

        def start(endpoint="127.0.0.1:0", **options):
            routes = {
                "/echo": lambda request: Response(200, request.query.encode()),
                "/large": lambda _: Response(200, LARGE),
                "/broken": lambda _: 1 / 0,
            }
            server = HttpServer(endpoint, routes, **options)
            server.start()
            stack.callback(server.close)
            server.connect = lambda: stack.enter_context(
                socket.create_connection(("127.0.0.1", server.port), timeout=30)
            )
            return server

        yield start


def bytes_until_closed(client):
    total = 0
    with contextlib.suppress(ConnectionError):
        while chunk := client.recv(2**20):
            total += len(chunk)
    return total


@pytest.mark.parametrize(
    ("text", "expected"),
    [(":9400", ("", 9400)), ("[::]:9400", ("::", 9400)), ("localhost:0", ("localhost", 0))],
)
def test_endpoints_are_written_as_in_go(text, expected):
    assert parse_endpoint(text) == expected


@pytest.mark.parametrize("text", ["9400", "", "::1:9400", "a:65536", "http://a:1", "a:-1"])
def test_a_wrong_endpoint_shows_the_right_form(text):
    with pytest.raises(ValueError, match=r"127\.0\.0\.1:9400"):
        parse_endpoint(text)


@given(st.binary() | st.text().map(lambda text: f"GET /{text} HTTP/1.1\r\n{text}".encode()))
def test_any_bytes_are_a_request_or_a_value_error(head):
    with contextlib.suppress(ValueError):
        assert parse_request(head).path.startswith("/")


@pytest.mark.parametrize(
    "head",
    [
        b"GET /a?b HTTP/1.1",
        b"\r\nGET /a?b HTTP/1.0\nAccept: */*",
        b"GET http://node:9400/a?b HTTP/1.1\r\nHost: node",
        b"GET /a?b HTTP/1.1\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c",
    ],
)
def test_what_scripts_proxies_and_http2_clients_send_is_a_request(head):
    request = parse_request(head)
    assert (request.method, request.path, request.query) == ("GET", "/a", "b")


@pytest.mark.parametrize("head", [b"", b"GET /", b"PRI * HTTP/2.0", b"GET / HTTP/1.1\r\nno colon"])
def test_what_is_not_http1_is_refused(head):
    with pytest.raises(ValueError, match="not an HTTP/1 request"):
        parse_request(head)


def test_one_connection_serves_many_requests(serve):
    connection = http.client.HTTPConnection("127.0.0.1", serve().port, timeout=30)
    answers, sockets = [], set()
    for method in ("GET", "HEAD", "GET"):
        connection.request(method, "/echo?a=1")
        sockets.add(connection.sock)
        response = connection.getresponse()
        answers.append((response.getheader("Content-Length"), response.read()))
    connection.close()
    assert answers == [("3", b"a=1"), ("3", b""), ("3", b"a=1")]
    assert len(sockets) == 1


def test_wrong_requests_are_refused_and_the_server_goes_on(serve):
    server = serve()
    assert get(server.port, "/nothing").status == 404
    assert get(server.port, "/echo", method="DELETE").status == 405
    assert get(server.port, "/broken").status == 500
    for request, status in [(b"hello\r\n\r\n", b"400"), (b"G" * MAX_REQUEST_BYTES, b"431")]:
        client = server.connect()
        client.sendall(request)
        assert client.recv(100).split()[1] == status
    assert get(server.port, "/echo").status == 200


def test_a_taken_port_is_a_start_error_with_the_remedy(serve):
    with pytest.raises(StartError, match="stop the program that has the port"):
        serve(f"127.0.0.1:{serve().port}")


def test_closing_frees_the_port_and_ends_idle_connections(serve):
    server = serve()
    client = server.connect()
    get(server.port, "/echo")
    server.close()
    assert bytes_until_closed(client) == 0
    assert get(serve(f"127.0.0.1:{server.port}").port, "/echo").status == 200


def test_silent_and_slow_clients_neither_lock_others_out_nor_pile_up(serve):
    before = threading.active_count()
    server = serve(max_connections=4, read_timeout=600, write_timeout=600)
    for number in range(30):
        server.connect().sendall([b"", b"GET /echo HT", b"GET /large HTTP/1.1\r\n\r\n"][number % 3])
    assert get(server.port, "/echo?ok").body == b"ok"
    wait_for(lambda: threading.active_count() <= before + 1 + 4, "the displaced threads to end")


def test_a_trickled_request_is_cut_off_by_its_total_time(serve):
    client = serve(read_timeout=0.2).connect()

    def is_cut_off():
        try:
            client.sendall(b"G")
        except ConnectionError:
            return True

    assert wait_for(is_cut_off, "the server to hang up")


def test_a_client_that_does_not_read_is_cut_off(serve):
    server = serve(write_timeout=0.2)
    before = set(threading.enumerate())
    client = server.connect()
    client.sendall(b"GET /large HTTP/1.1\r\n\r\n")
    client.recv(1)
    wait_for(lambda: set(threading.enumerate()) <= before, "the connection's thread to end")
    assert bytes_until_closed(client) < len(LARGE)
