import copy
import pickle

import pytest

from otel_dra.model.errors import Problem, SourceError
from otel_dra.model.telemetry import Telemetry

DENIED = Problem("it answers 401", "check the token", cause="unauthorized")


def parts(one):
    return one.cause, one.detail, one.advice


@pytest.mark.parametrize(
    "carrier", [DENIED, SourceError(DENIED), copy.deepcopy(DENIED), pickle.loads(pickle.dumps(DENIED))]
)
def test_a_problem_reads_as_its_message_and_keeps_its_parts(carrier):
    assert str(carrier) == "it answers 401; check the token"
    assert parts(Problem.of(carrier)) == ("unauthorized", "it answers 401", "check the token")


@pytest.mark.parametrize("carrier", ["a; b", SourceError("a; b")])
def test_plain_text_is_all_detail(carrier):
    assert parts(Problem.of(carrier)) == ("", "a; b", "")


def test_telemetry_keeps_the_parts_until_the_source_works_again():
    telemetry = Telemetry()
    telemetry.source("relay", DENIED)
    assert (telemetry.sources["relay"].problem, parts(telemetry.sources["relay"])) == (DENIED, parts(DENIED))
    telemetry.source("relay")
    assert parts(telemetry.sources["relay"]) == ("", "", "")
