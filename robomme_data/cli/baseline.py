"""The `baseline` command."""


def baseline() -> None:
    """Train a small reference policy on cached features."""
    raise NotImplementedError
