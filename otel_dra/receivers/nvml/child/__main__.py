"""The child's entry point. This thread only listens to the agent, so it sees at once when that is gone."""

from __future__ import annotations

import os
import resource
import sys
import threading
from queue import SimpleQueue
from types import SimpleNamespace
from typing import Any

from otel_dra.receivers.nvml import wire


def main() -> None:
    # The binding imports this for a search that is never made, and with it 1 MiB of other modules.
    sys.modules["ctypes.util"] = SimpleNamespace(find_library=None)  # type: ignore[assignment]
    from otel_dra.receivers.nvml.child.session import Session

    del sys.modules["ctypes.util"]  # A plugin gets the real one.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A library that keeps crashing must not fill a disk.
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints stays out of the messages.
    lock = threading.Lock()

    def send(*message: Any) -> None:
        with lock:
            pipe.write(wire.encode(message))
            pipe.flush()

    decoder = wire.Decoder()
    requests: SimpleQueue[wire.Request] = SimpleQueue()
    session = None
    while data := os.read(0, 65536):
        for message in decoder.feed(data):
            if session is None:
                session = Session(wire.Options(*message), send)
                threading.Thread(target=session.serve, args=(requests,), daemon=True).start()
            else:
                requests.put(wire.Request(*message))
    os._exit(0)  # A clean exit would wait for the library, which may be stuck.


main()
