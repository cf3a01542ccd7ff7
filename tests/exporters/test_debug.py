import json
import math

from otel_dra.exporters.debug import DebugExporter, DebugSettings
from otel_dra.model.batch import Batch, Histogram
from tests.support.delivery import COUNTER, GAUGE, HISTOGRAM, T0, context, event, point

HOSTILE = 'x"}\npoint forged \x1b[2J\u202e\udcff'


def printed(capsys, batch, **settings):
    DebugExporter(DebugSettings(**settings), context("debug")).export(batch)
    return capsys.readouterr().out.splitlines()


def test_each_verbosity_adds_to_the_last(capsys):
    batch = Batch("metrics", T0, [point(COUNTER, 2, 5, id="a")])
    summary = f'batch debug signal="metrics" items=1 time={T0}'
    assert printed(capsys, batch) == [summary]
    assert printed(capsys, batch, verbosity="normal") == [summary, 'point test.time{id="a"} value=2']
    header, line = printed(capsys, batch, verbosity="detailed")
    assert '"service.name": "otel-dra"' in header
    assert line.endswith(f'value=2 instrument="counter" unit="s" start=5 time={T0}')


def test_a_tenants_text_cannot_forge_a_line_or_steer_the_terminal(capsys):
    lines = printed(capsys, Batch("logs", T0, events=[event(HOSTILE, label=HOSTILE)]), verbosity="normal")
    assert len(lines) == 2
    assert all(line.isprintable() for line in lines)


def test_json_lines_are_strict_json_and_keep_the_text(capsys):
    points = [point(GAUGE, math.nan, label=HOSTILE), point(HISTOGRAM, Histogram((1.0,), (2, 3), 4.0))]
    _, gauge, histogram = map(json.loads, printed(capsys, Batch("metrics", T0, points), format="json"))
    assert (gauge["attributes"], gauge["value"]) == ({"label": HOSTILE}, "nan")
    assert histogram["value"] == {"bounds": [1], "counts": [2, 3], "sum": 4}
