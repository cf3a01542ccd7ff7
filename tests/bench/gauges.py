"""What the kernel says of a process and all its descendants."""

import array
import contextlib
import os
import re
import time
from pathlib import Path
from typing import NamedTuple

MIB = 2**20
_PAGE = os.sysconf("SC_PAGE_SIZE")
_PRESENT, _OF_A_FILE = 1 << 63, 1 << 61


class Memory(NamedTuple):
    """In MiB."""

    alone: float
    """The PSS that they would have if no other process shared their pages: each resident page once."""
    pss: float
    """As the kernel gives it, so lowered by every other Python process on the machine."""
    rss: float
    anonymous: float
    """The private memory, which the kernel cannot drop."""


class ProcessTree:
    def __init__(self, root):
        self.root = root

    def pids(self):
        found = [self.root]
        for pid in found:
            found += _children(pid)
        return found

    def children(self):
        return [ProcessTree(pid) for pid in _children(self.root)]

    def cpu_ms(self):
        """Ended threads and children are included."""
        seconds = 0.0
        for pid in self.pids():
            with contextlib.suppress(OSError):
                # The clock id that clock_getcpuclockid(3) gives. /proc counts in ticks of 10 ms.
                seconds += time.clock_gettime(~pid << 3 | 2)
                fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
                seconds += (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
        return seconds * 1000

    def cpu_ms_of_threads(self, prefixes):
        """Of the root's threads whose names begin so, and of those that have ended, whose names are gone."""
        others = 0
        for thread in Path(f"/proc/{self.root}/task").iterdir():
            with contextlib.suppress(OSError):
                if not (thread / "comm").read_text().startswith(prefixes):
                    others += int((thread / "schedstat").read_text().split()[0])
        return time.clock_gettime(~self.root << 3 | 2) * 1000 - others / 1e6

    def written_bytes(self):
        return sum(_field("write_bytes", Path(f"/proc/{pid}/io").read_text()) for pid in self.pids())

    def wakeups(self):
        """By thread id and name, how often it has gone to sleep."""
        return {
            (_field("Pid", status), status.split()[1]): _field("voluntary_ctxt_switches", status)
            for pid in self.pids()
            for status in _each_thread(pid, "status")
        }

    def threads(self):
        return sum(len(os.listdir(f"/proc/{pid}/task")) for pid in self.pids())

    def open_files(self):
        return sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in self.pids())

    def memory(self):
        pids = self.pids()
        rollups = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids]
        pss, rss, anonymous = (
            sum(_field(name, rollup) for rollup in rollups) / 1024 for name in ("Pss", "Rss", "Anonymous")
        )
        of_files = {page for pid in pids for page in _resident_file_pages(pid)}
        return Memory(anonymous + len(of_files) * _PAGE / MIB, pss, rss, anonymous)


def _field(name, text):
    return int(re.search(rf"^{name}:\s+(\d+)", text, re.MULTILINE)[1])


def _children(pid):
    return [int(child) for listed in _each_thread(pid, "children") for child in listed.split()]


def _each_thread(pid, name):
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError):
                yield Path(f"/proc/{pid}/task/{thread}/{name}").read_text()


def _resident_file_pages(pid):
    with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, _, offset, device, inode = line.split()[:5]
            if inode == "0":
                continue
            first, end = (int(address, 16) // _PAGE for address in span.split("-"))
            entries = array.array("Q", os.pread(pagemap.fileno(), 8 * (end - first), 8 * first))
            for number, entry in enumerate(entries, int(offset, 16) // _PAGE):
                if entry & _PRESENT and entry & _OF_A_FILE:
                    yield device, inode, number
