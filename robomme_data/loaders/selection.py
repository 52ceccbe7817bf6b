"""Checking a caller's choice of episodes."""

from collections.abc import Iterable, Sequence

from robomme_data.core.errors import UsageError, require_count


def chosen_episodes(episodes: Iterable[int] | None, count: int) -> Sequence[int]:
    if episodes is None:
        return range(count)
    chosen = list(episodes)
    for episode in chosen:
        require_count("an episode", episode, minimum=0)
        if episode >= count:
            raise UsageError(f"there is no episode {episode}; the data set has 0 to {count - 1}")
    if not chosen or len(set(chosen)) < len(chosen):
        raise UsageError("episodes must name at least one episode, and each only once")
    return [int(episode) for episode in chosen]
