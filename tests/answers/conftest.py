from tests.auditing.conftest import unmask  # noqa: F401
