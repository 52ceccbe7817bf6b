"""The `embed` command."""


def embed() -> None:
    """Cache a frozen encoder's features of every frame."""
    raise NotImplementedError
