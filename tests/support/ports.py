"""Ports for programs that bind them a moment later.

One that the kernel picks could be picked again meanwhile. So each test process takes turns through a
block of its own, below the kernel's range.
"""

import itertools
import socket

_BLOCK = 250


def _bind(port):
    """The socket, or None if the port is taken."""
    holder = socket.socket()
    try:
        holder.bind(("127.0.0.1", port))
    except OSError:
        holder.close()
        return None
    return holder


# Holding a block's first port keeps other test processes out of it.
_claim = next(filter(None, map(_bind, range(20_000, 30_000, _BLOCK))))
_first = _claim.getsockname()[1]
_turns = itertools.cycle(range(_first + 1, _first + _BLOCK))


def free_port():
    for port in itertools.islice(_turns, _BLOCK):
        if probe := _bind(port):
            probe.close()
            return port
    raise OSError(f"the {_BLOCK} ports from {_first} are all in use")
