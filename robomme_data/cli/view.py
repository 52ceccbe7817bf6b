"""The `view` command."""


def view() -> None:
    """Show an episode, with what a sampler holds at each step."""
    raise NotImplementedError
