from tests.support.bill import disk  # noqa: F401
