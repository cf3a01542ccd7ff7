import os

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support.ordeal")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_ambient_settings(monkeypatch):
    """A developer's own endpoint or cluster must never receive a test's traffic."""
    for name in list(os.environ):
        if name.startswith(("OTEL_", "DCGM_", "KUBERNETES_")) or name == "NODE_NAME":
            monkeypatch.delenv(name)
