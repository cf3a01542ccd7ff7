import base64
import contextlib
import http.client
import ssl

import bcrypt
import pytest
import trustme
import yaml
from hypothesis import given
from hypothesis import strategies as st

from otel_dra.exporters.prometheus.exporter import PrometheusExporter
from otel_dra.model.errors import ConfigError
from otel_dra.net.web_config import parse_web_config
from tests.support.prometheus import component_context, get

TLS = {"cert_file": "server.pem", "key_file": "server.pem"}
MUTUAL = {**TLS, "client_ca_file": "ca.pem", "client_auth_type": "RequireAndVerifyClientCert"}
REFUSED = (OSError, http.client.HTTPException)


def hashed(password):
    return bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()


def login(user, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


class Site:
    def __init__(self, directory):
        self.directory, self.file = directory, directory / "web.yaml"
        self.exporter = PrometheusExporter(
            PrometheusExporter.Config("127.0.0.1:0", str(self.file)), component_context("prometheus")
        )
        self.issue()

    def issue(self):
        self.authority = trustme.CA()
        self.authority.cert_pem.write_to_path(self.directory / "ca.pem")
        self.server = self.authority.issue_cert("127.0.0.1")
        self.server.private_key_and_cert_chain_pem.write_to_path(self.directory / "server.pem")

    def write(self, config):
        self.file.write_text(config if isinstance(config, str) else yaml.safe_dump(config))

    def start(self, config):
        self.write(config)
        self.exporter.start()

    def client(self, certificate=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.authority.configure_trust(context)
        if certificate:
            certificate.configure_cert(context)
        return context

    def status(self, headers=None, tls=None):
        return get(self.exporter.port, "/health", headers, tls).status


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    yield site
    site.exporter.close(0)


def test_basic_auth_covers_every_path(site):
    site.start({"basic_auth_users": {"alice": hashed("s3:cret").replace("$2b", "$2y")}})
    assert [site.status(login("alice", "s3:cret")) for _ in range(2)] == [200, 200]
    wrong = [
        login("alice", "other"),
        login("bob", "s3:cret"),
        login("alice", "x" * 99),
        {"Authorization": "Basic é"},
    ]
    assert {site.status(headers) for headers in wrong} == {401}
    assert {get(site.exporter.port, path).status for path in ("/", "/metrics", "/health", "/x")} == {401}


def test_tls_refuses_plain_text_and_follows_a_rotated_certificate(site):
    site.start({"tls_server_config": TLS})
    assert site.status(tls=site.client()) == 200
    with pytest.raises(REFUSED):
        site.status()
    site.issue()
    assert site.status(tls=site.client()) == 200


def test_a_client_needs_a_certificate_of_the_authority_with_an_allowed_name(site):
    site.start({"tls_server_config": {**MUTUAL, "client_allowed_sans": ["scraper.test"]}})
    assert site.status(tls=site.client(site.authority.issue_cert("scraper.test"))) == 200
    assert site.status(tls=site.client(site.authority.issue_cert("other.test"))) == 403
    for certificate in (None, trustme.CA().issue_cert("scraper.test")):
        with pytest.raises(REFUSED):
            site.status(tls=site.client(certificate))


def test_inline_keys_versions_and_ciphers_are_honoured(site):
    tls = {
        "cert": site.server.cert_chain_pems[0].bytes().decode(),
        "key": site.server.private_key_pem.bytes().decode(),
        "max_version": "TLS12",
        "cipher_suites": ["TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"],
        "curve_preferences": ["CurveP256"],
    }
    site.start({"tls_server_config": tls})
    connection = http.client.HTTPSConnection("127.0.0.1", site.exporter.port, context=site.client())
    with contextlib.closing(connection):
        connection.connect()
        assert connection.sock.cipher()[:2] == ("ECDHE-ECDSA-AES128-GCM-SHA256", "TLSv1.2")


def test_headers_and_the_rate_limit_are_honoured(site):
    site.start(
        {
            "http_server_config": {"headers": {"X-Frame-Options": "deny"}},
            "rate_limit": {"burst": 2, "interval": "1h"},
        }
    )
    assert get(site.exporter.port, "/health").headers["X-Frame-Options"] == "deny"
    assert [site.status(), site.status()] == [200, 429]


def test_a_changed_password_takes_the_old_one_away(site):
    site.start({"basic_auth_users": {"alice": hashed("old")}})
    assert site.status(login("alice", "old")) == 200
    site.write({"basic_auth_users": {"alice": hashed("new"), "bob": hashed("b")}})
    assert [site.status(login("alice", password)) for password in ("old", "new")] == [401, 200]


@pytest.mark.parametrize("change", ["", "basic_auth_users:", "{broken", None])
def test_an_emptied_broken_or_deleted_file_opens_nothing(site, change, caplog):
    site.start({"basic_auth_users": {"alice": hashed("pw")}})
    site.file.unlink() if change is None else site.write(change)
    assert [site.status(), site.status(login("alice", "pw"))] == [401, 200]
    assert caplog.text.count("the earlier settings stay in force") == 1


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"basic_auth_user": {}}, 'did you mean "basic_auth_users"'),
        ({"basic_auth_users": {"alice": "hunter2"}}, "alice is not a bcrypt hash"),
        ("basic_auth_users:\n  alice:\n", "Expected `str`"),
        ("basic_auth_users:\n  alice: [hunter2\n", "not valid YAML"),
        ("basic_auth_users: {}\nbasic_auth_users: {}", "line 2: a key is repeated"),
        ({"tls_server_config": {"min_version": "TLS13"}}, "needs both cert_file and key_file"),
        ({"tls_server_config": {**TLS, "key_file": "gone.pem"}}, "cannot read .*gone.pem"),
        ({"tls_server_config": {**TLS, "key_file": "ca.pem", "cert_file": "ca.pem"}}, "certificate and key"),
        ({"tls_server_config": {**TLS, "client_ca_file": "ca.pem"}}, "no effect without client_auth_type"),
        ({"tls_server_config": {**MUTUAL, "client_ca_file": ""}}, "needs client_ca_file"),
        ({"tls_server_config": {**MUTUAL, "client_auth_type": "RequireAnyClientCert"}}, "not supported"),
        ({"tls_server_config": {**TLS, "cipher_suites": ["TLS_RSA_WITH_RC4_128_SHA"]}}, "not supported"),
    ],
)
def test_what_cannot_be_honoured_stops_the_start(site, config, message):
    with pytest.raises(ConfigError, match=message) as error:
        site.start(config)
    assert site.exporter.port == 0
    assert "hunter2" not in str(error.value)


WORDS = [
    "basic_auth_users",
    "tls_server_config",
    "rate_limit",
    ":",
    ": ",
    "\n",
    "  ",
    "[",
    "&a ",
    "*a",
    "1",
    "<<",
]


@given(st.binary() | st.lists(st.sampled_from(WORDS)).map(lambda words: "".join(words).encode()))
def test_any_bytes_are_a_config_or_a_value_error(data):
    with contextlib.suppress(ValueError):
        assert parse_web_config(data).basic_auth_users == {}


@pytest.mark.parametrize(
    "text", [b"tls_server_config:\n", b"basic_auth_users: {}", b"basic_auth_users:\n  cert:\n"]
)
def test_a_protection_that_is_named_and_left_empty_is_refused(text):
    with pytest.raises(ValueError, match="is empty"):
        parse_web_config(text)
