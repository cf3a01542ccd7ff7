"""What the first release stored and captured gives the same output today."""

import gzip
import json

import pytest

from tests.support import release_sample
from tests.support.agent import ROOT

# It is never written again.
SAMPLE = ROOT / "tests/data/release-a77231f"


@pytest.fixture(scope="module")
def released():
    return json.loads(gzip.decompress((SAMPLE / release_sample.OUTPUT).read_bytes()))


def about(expected):
    """Floats may differ in their last digits, by the order in which they were added. Nothing else may."""
    if isinstance(expected, dict):
        return {key: about(value) for key, value in expected.items()}
    if isinstance(expected, list):
        return [about(value) for value in expected]
    return pytest.approx(expected, rel=1e-15, abs=1e-9) if isinstance(expected, float) else expected


def test_its_capture_gives_the_same_points_and_events_in_every_cycle(released):
    assert release_sample.replayed(SAMPLE) == about(released["replayed"])


def test_its_storage_delivers_its_queue_and_goes_on_with_the_same_points_and_events(released, tmp_path):
    assert release_sample.resumed(SAMPLE, tmp_path) == about(released["resumed"])


def test_explain_and_top_say_the_same_of_its_capture(released):
    def parsed(answers):
        return {q: json.loads(text) if q.endswith("json") else text for q, text in answers.items()}

    assert parsed(release_sample.told(SAMPLE)) == about(parsed(released["told"]))
