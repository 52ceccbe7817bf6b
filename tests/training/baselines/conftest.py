from tests.training.choice import choice  # noqa: F401
