"""A place to run servers and talk to them: this machine, or a node."""

import contextlib
import json
import urllib.parse
import urllib.request

from tests.support.ports import free_port


class Host:
    """This machine, on loopback."""

    address = "127.0.0.1"

    def network(self):
        """Sockets, threads and processes made inside this `with` block belong to the host's network."""
        return contextlib.nullcontext()

    def command(self, *words):
        """The command line that runs `words` with the host's files and processes in view."""
        return [str(word) for word in words]

    def pid_of(self, process):
        """The pid to signal, for a Popen of `command(...)`."""
        return process.pid

    def free_port(self):
        with self.network():
            return free_port()

    def http_get(self, url, *, headers=None, tls=None, **query):
        """The body. A failure is an AssertionError, which `wait_for` reads as "not yet"."""
        if query:
            url += "?" + urllib.parse.urlencode(query)
        return self._send(urllib.request.Request(url, headers=headers or {}), tls)

    def post_json(self, url, value, *, headers=None, tls=None):
        headers = {**(headers or {}), "Content-Type": "application/json"}
        return json.loads(self._send(urllib.request.Request(url, json.dumps(value).encode(), headers), tls))

    def get_json(self, url, **options):
        return json.loads(self.http_get(url, **options))

    def _send(self, request, tls):
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        )
        try:
            with self.network(), opener.open(request, timeout=30) as reply:
                return reply.read().decode()
        except OSError as error:
            body = error.read().decode() if isinstance(error, urllib.request.HTTPError) else ""
            raise AssertionError(f"{request.get_method()} {request.full_url}: {error} {body}") from error


LOCAL = Host()
