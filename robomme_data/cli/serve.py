"""The `serve` command."""


def serve() -> None:
    """Serve a policy to a benchmark's evaluator."""
    raise NotImplementedError
