"""Define the share: the episodes that one run works on, when `--shard I/N` splits the work.

The code avoids the word "shard" for this, because an episode's Arrow file is called a shard too.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from robomme_data.core.errors import UsageError
from robomme_data.core.options import Option, optional


@dataclass(frozen=True)
class Share:
    """Every `count`-th episode, starting at `index`. The default share is every episode."""

    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, flag: str, text: object) -> "Share":
        """Return the share for a text such as `0/4`."""
        match = re.fullmatch(r"(?P<index>\d{1,9})/(?P<count>\d{1,9})", str(text))
        if not match or int(match["index"]) >= int(match["count"]):
            raise UsageError(f"{flag} takes I/N with I from 0 to N - 1, such as 0/4, not {text!r}")
        return cls(int(match["index"]), int(match["count"]))

    def select(self, episode_counts: Iterable[int]) -> list[range]:
        """Return this share's episodes in each dataset. The counting continues from one dataset to the next.

        With datasets of 3 and 2 episodes, the share 0/2 gets episodes 0 and 2 of the first dataset, and
        episode 1 of the second.
        """
        selected = []
        episodes_before = 0
        for episode_count in episode_counts:
            first = (self.index - episodes_before) % self.count
            selected.append(range(first, episode_count, self.count))
            episodes_before += episode_count
        return selected


def shard_option() -> Option[Share | None]:
    """Declare the `--shard` option."""
    help = (
        "Encode only part I of N, counting from 0. The parts may run at the same time. A last run without "
        "--shard finishes the folders."
    )
    return Option(optional(Share.parse), "I/N", help)
