import pytest

from otel_dra.model import telemetry
from otel_dra.model.catalog import agent
from otel_dra.model.telemetry import Telemetry


@pytest.mark.parametrize("record", [Telemetry.source, Telemetry.exporter])
def test_a_new_cause_is_logged_but_new_details_are_not(record, caplog):
    account = Telemetry()
    problems = ["HTTP 503 (id a) after 9 s", "HTTP 503 (id b) after 19 s", "HTTP 401 (id c) after 9 s"]
    for problem in problems * 2:
        record(account, "x", problem)
    assert caplog.messages == [f"x: {problems[0]}", f"x: {problems[2]}"]


def test_a_cause_that_keeps_changing_does_not_flood_the_log(caplog):
    account = Telemetry()
    for letter in "abcdefghijklmnop":
        account.source("x", letter)
    assert len(caplog.messages) == 1 + telemetry.MAX_CHANGES


def test_one_signals_failure_stands_until_it_is_delivered_or_long_past(monkeypatch):
    account = Telemetry()

    def up_after(problem, signal):
        account.exporter("x", problem, signal)
        return account.value(agent.EXPORTER_UP)

    assert [up_after("404", "metrics"), up_after(None, "logs"), up_after(None, "metrics")] == [0, 0, 1]
    assert [up_after("401", "logs"), up_after(None, "metrics")] == [0, 0]
    monkeypatch.setattr(telemetry, "LAPSE_AFTER", 0)
    assert up_after(None, "metrics") == 1
