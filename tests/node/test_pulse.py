import signal
import subprocess
import sys
import time

import pytest

PROGRAM = """
import sys
from otel_dra.node import pulse
pulse.STANDSTILL = 1.5
one = pulse.Pulse()
for _ in sys.stdin:
    print(one.standstills(), flush=True)
"""


@pytest.fixture
def child():
    with subprocess.Popen(
        [sys.executable, "-c", PROGRAM], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    ) as process:
        yield process
        process.kill()


def standstills(child):
    child.stdin.write("\n")
    return int(child.stdout.readline())


def stop(child, seconds):
    child.send_signal(signal.SIGSTOP)
    time.sleep(seconds)
    child.send_signal(signal.SIGCONT)


def test_a_long_stop_counts_once_and_neither_a_long_sleep_nor_a_short_stop_does(child):
    assert standstills(child) == 0
    time.sleep(2)
    stop(child, 0.05)
    assert standstills(child) == 0
    stop(child, 2.5)
    assert [standstills(child), standstills(child)] == [1, 1]
