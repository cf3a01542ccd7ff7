"""A long-running program that a test starts, stops and kills."""

import os
import signal
import subprocess

from tests.support.waiting import wait_for


class Program:
    """`with` starts it and ends it. Its files in `directory` outlive a stop, so it can be started again."""

    def __init__(self, host, directory):
        self.host = host
        self.directory = directory
        self.environment = {}
        self._process = None
        self._log_file = directory / "log"
        directory.mkdir(parents=True, exist_ok=True)

    def _command(self):
        raise NotImplementedError

    def _is_ready(self):
        raise NotImplementedError

    @property
    def pid(self):
        return self._process.pid

    @property
    def running(self):
        return self._process is not None and self._process.poll() is None

    def log(self):
        """Standard output and error, over all of its runs."""
        return self._log_file.read_text(errors="replace")

    def start(self):
        """Returns once it is ready."""
        with self.host.network(), self._log_file.open("ab") as log:
            self._process = subprocess.Popen(
                self._command(),
                env=os.environ | self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        name = type(self).__name__
        wait_for(lambda: not self.running or self._is_ready(), f"{name} to be ready", every=0.1)
        assert self.running, f"{name} exited {self._process.returncode}:\n{self.log()}"

    def stop(self, with_signal=signal.SIGTERM):
        """Returns its exit status."""
        if self.running:
            os.kill(self.pid, with_signal)
        return self._process.wait(60)

    def kill(self):
        return self.stop(signal.SIGKILL)

    def close(self):
        if self._process:
            self.kill()
            print(f"--- the end of {self._log_file}", *self.log().splitlines()[-15:], sep="\n")

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()
