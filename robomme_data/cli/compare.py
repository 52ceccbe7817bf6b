"""The `compare` command."""


def compare() -> None:
    """Compare the results of evaluations."""
    raise NotImplementedError
