import signal
import subprocess
import sys

PROGRAM = """
import signal, threading
from otel_dra.service.signals import Signals

signals = Signals([signal.SIGTERM])
threading.Timer(0.05, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGTERM)).start()
print(signals.wait())
"""


def test_a_signal_that_another_thread_takes_still_wakes_the_main_thread():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=60)
    assert int(done.stdout) == signal.SIGTERM
