"""Reads the Prometheus text format. A broken line costs only itself."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable

from msgspec import Struct

from otel_dra.model.batch import Histogram
from otel_dra.model.metric import PrometheusType

MAX_LINE_LENGTH = 64 * 1024
MAX_SAMPLES = 50_000

Labels = tuple[tuple[str, str], ...]

_NAME = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]*+")
_COMMENT = re.compile(rf"#[ \t]*(HELP|TYPE)[ \t]+({_NAME.pattern})(?:[ \t]+(.*))?")
_LABEL = re.compile(r'[ \t]*+([a-zA-Z_][a-zA-Z0-9_]*+)[ \t]*+=[ \t]*+"((?:[^"\\]++|\\.)*+)"[ \t]*+(?:,|\Z)')
_NUMBER = r"[+-]?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?|(?i:inf(?:inity)?|nan))"
_VALUE = re.compile(rf"[ \t]*+({_NUMBER})(?:[ \t]++(-?[0-9]{{1,18}}))?", re.ASCII)
_ESCAPE = re.compile(r'\\[\\"n]')
_UNESCAPED = {"\\\\": "\\", '\\"': '"', "\\n": "\n"}
_TYPES: dict[str, PrometheusType] = {
    "gauge": "gauge",
    "counter": "counter",
    "histogram": "histogram",
    "summary": "summary",
    "untyped": "untyped",
    "unknown": "untyped",
}
_PARTS = {"histogram": ("bucket", "sum", "count"), "summary": ("sum", "count")}


class Sample(Struct, frozen=True, gc=False):
    name: str
    """With `_bucket`, `_sum` or `_count`, where the line has it."""
    labels: Labels
    """In the page's order."""
    value: float
    time: int = 0
    """Nanoseconds since the epoch; 0 where the line has no timestamp."""


class Family(Struct):
    name: str
    type: PrometheusType = "untyped"
    help: str = ""
    samples: list[Sample] = []


class HistogramSample(Struct, frozen=True):
    labels: Labels
    """Without `le`."""
    value: Histogram
    """Its sum is NaN if that line was lost."""
    time: int = 0


class Page(Struct):
    families: dict[str, Family] = {}
    """By name; only those with samples."""
    broken: int = 0
    """Lines that were left out."""
    problem: str = ""
    """What was wrong with the first of them."""

    def reject(self, problem: str, lines: int = 1) -> None:
        self.broken += lines
        self.problem = self.problem or problem

    def histograms(self, name: str) -> list[HistogramSample]:
        """A histogram family, put together. A series whose buckets make no sense is counted in `broken`."""
        series: dict[Labels, list[Sample]] = {}
        for sample in self.families[name].samples if name in self.families else ():
            series.setdefault(tuple(sorted(p for p in sample.labels if p[0] != "le")), []).append(sample)
        whole = []
        for samples in series.values():
            labels = tuple(pair for pair in samples[0].labels if pair[0] != "le")
            try:
                whole.append(HistogramSample(labels, _histogram(name, samples), samples[0].time))
            except ValueError as error:
                self.reject(f"histogram {name}: {error}", len(samples))
        return whole


def parse_page(body: bytes, wanted: Callable[[str], bool] = lambda name: True) -> Page:
    """The families of a page whose names are `wanted`. Raises ValueError only past `MAX_SAMPLES`."""
    page, count = Page(), 0
    label_sets: dict[str, Labels] = {}  # A page repeats each device's labels in every family.
    for number, raw in enumerate(body.removeprefix(b"\xef\xbb\xbf").split(b"\n"), start=1):
        try:
            if len(raw) > MAX_LINE_LENGTH:
                raise ValueError(f"it is over the limit of {MAX_LINE_LENGTH} bytes")
            raw = raw.strip()
            if raw.startswith(b"#"):
                _read_comment(raw.decode(errors="replace"), page, wanted)
            elif raw:
                count += _read_sample(raw.decode(), page, wanted, label_sets)
        except ValueError as error:
            page.reject(f"line {number}: {'it is not UTF-8' if isinstance(error, UnicodeError) else error}")
        if count > MAX_SAMPLES or len(page.families) > MAX_SAMPLES:
            raise ValueError(f"the page is over the limit of {MAX_SAMPLES} samples")
    page.families = {name: family for name, family in page.families.items() if family.samples}
    return page


def _read_comment(line: str, page: Page, wanted: Callable[[str], bool]) -> None:
    if match := _COMMENT.fullmatch(line):
        keyword, name, text = match.groups("")
        family = page.families.setdefault(name, Family(name))
        if keyword == "HELP":
            family.help = _unescape(text)
        elif text.lower() in _TYPES:
            family.type = _TYPES[text.lower()]
        elif wanted(name):
            raise ValueError(f"{name[:80]} has an unknown type")


def _read_sample(line: str, page: Page, wanted: Callable[[str], bool], label_sets: dict[str, Labels]) -> bool:
    start = _NAME.match(line)
    if not start:
        raise ValueError("it does not begin with a metric name")
    name, rest = start[0], line[start.end() :]
    base, _, suffix = name.rpartition("_")
    whole = page.families.get(base)
    family_name = base if whole and suffix in _PARTS.get(whole.type, ()) else name
    if not wanted(family_name):
        return False
    labels: Labels = ()
    if rest.lstrip().startswith("{"):
        text, brace, rest = rest.lstrip()[1:].rpartition("}")
        if not brace:
            raise ValueError("its labels do not end")
        labels = label_sets.get(text) or label_sets.setdefault(text, _read_labels(text))
    elif not rest[:1].isspace():
        raise ValueError("no value follows the name")
    value = _VALUE.fullmatch(rest)
    if not value:
        raise ValueError("its value or timestamp is not a number")
    time = int(value[2] or 0) * 1_000_000
    if not 0 <= time < 2**63:
        raise ValueError("its timestamp is out of range")
    family = page.families.get(family_name) or page.families.setdefault(family_name, Family(family_name))
    if family.type == "histogram" and name == f"{family_name}_bucket":
        bound = dict(labels).get("le", "")
        if not re.fullmatch(_NUMBER, bound, re.ASCII) or math.isnan(float(bound)):
            raise ValueError("its bucket has no bound")
    family.samples.append(Sample(name, labels, float(value[1]), time))
    return True


def _read_labels(text: str) -> Labels:
    labels: dict[str, str] = {}
    text, position = text.strip(), 0
    while position < len(text):
        match = _LABEL.match(text, position)
        if not match:
            raise ValueError("its labels cannot be read")
        if match[1] in labels:
            raise ValueError(f"it has the label {match[1][:80]} twice")
        labels[match[1]], position = _unescape(match[2]), match.end()
    return tuple(labels.items())


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda match: _UNESCAPED[match[0]], text) if "\\" in text else text


def _histogram(name: str, samples: list[Sample]) -> Histogram:
    buckets = {float(dict(s.labels).get("le", "nan")): s.value for s in samples if s.name == f"{name}_bucket"}
    parts = {sample.name: sample.value for sample in samples}
    total = buckets.pop(math.inf, parts.get(f"{name}_count"))
    if total is None:
        raise ValueError("it has neither a +Inf bucket nor a count")
    bounds = tuple(sorted(buckets))
    running = [0.0, *(buckets[bound] for bound in bounds), total]
    if any(map(math.isnan, bounds)) or not all(a <= b < 2**63 for a, b in itertools.pairwise(running)):
        raise ValueError("its buckets do not rise")
    counts = tuple(int(b) - int(a) for a, b in itertools.pairwise(running))
    return Histogram(bounds, counts, parts.get(f"{name}_sum", math.nan))
