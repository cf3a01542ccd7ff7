"""`otel-dra`, which describes its heaps to whoever connects to the socket that `BENCH_HEAP` names."""

import ctypes
import gc
import json
import os
import pkgutil
import socket
import sys
import threading
import tracemalloc
from collections import Counter

_MALLINFO = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


class _Mallinfo(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in _MALLINFO.split())


def describe(mallinfo):
    """Python's own allocator, which has the objects of up to 512 bytes, reports only to the log."""
    gc.collect()
    sys._debugmallocstats()
    native = mallinfo()
    in_use = native.uordblks + native.hblkhd - tracemalloc.get_tracemalloc_memory()
    if traced := tracemalloc.get_traced_memory()[0]:
        lines = tracemalloc.take_snapshot().statistics("lineno")
        kinds = {f"Bytes from `{line.traceback}`": line.size for line in lines}
    else:
        kinds = Counter(f"Objects of `{type(each).__qualname__}`" for each in gc.get_objects())
    return {"traced": traced, "malloc": in_use, "free": native.fordblks, "kinds": kinds}


def _answer(listener):
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = _Mallinfo
    while True:
        with listener.accept()[0] as connection:
            connection.sendall(json.dumps(describe(mallinfo)).encode())


def main():
    listener = socket.create_server(os.environ["BENCH_HEAP"], family=socket.AF_UNIX)
    threading.Thread(target=_answer, args=(listener,), daemon=True).start()
    pkgutil.resolve_name("otel_dra.cli.main:main")()


if __name__ == "__main__":
    main()
