import contextlib
import socket
import ssl
import threading

import pytest
import trustme

from otel_dra.model.errors import SourceError
from otel_dra.net.scrape import ClientTls, Scraper
from otel_dra.net.server import Response
from tests.support.ports import free_port
from tests.support.prometheus import Target


@contextlib.contextmanager
def raw_server(reply, trickle=False):
    done = threading.Event()

    def answer():
        with contextlib.suppress(OSError), listener.accept()[0] as client:
            client.recv(4096)
            client.sendall(reply)
            while trickle and not done.wait(0.02):
                client.sendall(b"x")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        done.set()


def test_a_rotated_token_is_sent_and_no_proxy_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.delenv("no_proxy", raising=False)
    with Target("a 1") as target:
        scraper = Scraper(f"http://{target.endpoint}", bearer_token_file=str(tmp_path / "token"))
        for token in ("one\n", "\ufefftwo\r\n"):
            (tmp_path / "token").write_text(token)
            assert scraper.fetch() == b"a 1"
    assert [request.headers["authorization"] for request in target.requests] == ["Bearer one", "Bearer two"]


def test_a_redirect_is_not_followed():
    with Target("a 1") as elsewhere, Target() as target:
        target.page = Response(302, b"", headers={"Location": f"http://{elsewhere.endpoint}/metrics"})
        with pytest.raises(SourceError, match="redirects are not followed"):
            Scraper(f"http://{target.endpoint}", bearer_token="secret").fetch()
    assert elsewhere.requests == []


def test_no_error_shows_a_secret():
    with pytest.raises(SourceError, match="control characters") as bad_token:
        Scraper(f"http://127.0.0.1:{free_port()}/metrics?key=secret", bearer_token="secret\nx").fetch()
    with pytest.raises(ValueError, match="password") as bad_url:
        Scraper("http://me:secret@127.0.0.1:1")
    assert "secret" not in f"{bad_token.value}{bad_url.value}"


def test_a_page_over_the_limit_is_refused():
    with Target("a 1\n" * 100) as target, pytest.raises(SourceError, match="limit of 399 bytes"):
        Scraper(f"http://{target.endpoint}", max_bytes=399).fetch()


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_a_trickled_answer_ends_at_the_timeout(start):
    with raw_server(start, trickle=True) as url, pytest.raises(SourceError, match="in time"):
        Scraper(url, timeout=0.2).fetch()


@pytest.mark.parametrize("header", [b"Content-Length: 9\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n9\r\n"])
def test_a_page_cut_short_is_not_read(header):
    with raw_server(b"HTTP/1.1 200 OK\r\n" + header + b"a 12") as url:
        scraper = Scraper(url, timeout=30)
        with pytest.raises(SourceError, match="cut short"):
            scraper.fetch()


def test_tls_is_verified_and_a_rotated_authority_is_picked_up(tmp_path):
    authority, ca_file, client = trustme.CA(), tmp_path / "ca.pem", str(tmp_path / "client.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("exporter.test").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.issue_cert("agent.test").private_key_and_cert_chain_pem.write_to_path(client)
    with Target("a 1", tls=lambda: context) as target:
        tls = ClientTls(str(ca_file), client, client, server_name_override="exporter.test")
        scraper = Scraper(f"https://{target.endpoint}", tls=tls, timeout=30)
        trustme.CA().cert_pem.write_to_path(ca_file)
        with pytest.raises(SourceError, match="not trusted"):
            scraper.fetch()
        authority.cert_pem.write_to_path(ca_file)
        assert scraper.fetch() == b"a 1"
