"""Draw each sample's instruction from the paraphrases of its episode, anew in each epoch."""

import copy
import multiprocessing
import threading
from collections.abc import Sequence
from ctypes import c_int64
from multiprocessing.sharedctypes import RawValue, synchronized
from typing import Any, Literal

from robomme_data.core.digests import digest_values
from robomme_data.core.errors import UsageError
from robomme_data.loading.episodes import Episodes
from robomme_data.storage.paraphrases import PARAPHRASES_FILE, read_paraphrases


class Epoch:
    """The number of the epoch, in shared memory.

    Persistent DataLoader workers keep their copy of a dataset, so they would miss a change of a plain int.
    """

    def __init__(self, number: int = 0, shared: c_int64 | None = None) -> None:
        self._shared = RawValue(c_int64, number) if shared is None else shared
        self._followers: list[Epoch] = []

    @property
    def number(self) -> int:
        """The current epoch."""
        return self._shared.value

    def set(self, number: int) -> None:
        """Set the epoch here, in the worker processes, and in all followers."""
        self._shared.value = number
        for follower in self._followers:
            follower.set(number)

    def add_follower(self) -> "Epoch":
        """Return a new epoch that changes with this one. Setting the follower leaves this one as it is."""
        follower = Epoch(self.number)
        self._followers.append(follower)
        return follower

    def export(self) -> dict[str, Any]:
        """Return the arguments for a pickled copy. Only a process that is being started shares the memory."""
        return {"number": self.number, "shared": self._shared if self._can_share_memory() else None}

    def _can_share_memory(self) -> bool:
        """Return whether multiprocessing is now pickling the arguments of a process that it starts.

        Only then may shared memory be passed on. At any other time, multiprocessing refuses to pickle a
        synchronized value, so trying that gives the answer.
        """
        lock: Any = threading.Lock()  # It is never taken, and costs less than a lock between processes.
        # Naming a context keeps this call from fixing the start method of the user's program.
        value = synchronized(self._shared, lock, multiprocessing.get_context("spawn"))
        try:
            value.__reduce__()
        except RuntimeError:
            return False
        return True


class Instructions:
    """The instruction of every sample.

    Args:
        episodes: The episodes that the samples come from.
        kind: Which paraphrases to draw from. None always gives the episode's own instruction.
        random_seed: Decides the draw, together with the epoch and the sample's episode and step.
        epoch: The epoch, which the user may change later.
    """

    def __init__(
        self, episodes: Episodes, kind: Literal["seen", "unseen"] | None, random_seed: object, epoch: Epoch
    ) -> None:
        self.epoch = epoch
        self._episodes = episodes
        self._kind = kind
        self._random_seed = random_seed
        self._paraphrases_by_dataset: dict[int, list[list[str]]] = {}

    def draw(self, episode: int, step: int) -> str:
        """Return the instruction of one sample. Every worker process draws the same one."""
        paraphrases = self._list_paraphrases(episode)
        if len(paraphrases) == 1:
            return paraphrases[0]
        random_number = int(digest_values(self._random_seed, self.epoch.number, episode, step), 16)
        return paraphrases[random_number % len(paraphrases)]

    def require_paraphrases(self, chosen: Sequence[int]) -> None:
        """Raise `UsageError` if one of these episodes has no instruction of the wanted kind."""
        for episode in chosen:
            if not self._list_paraphrases(episode):
                dataset_name = self._episodes[episode].store.info.name
                raise UsageError(
                    f"episode {episode}, of {dataset_name}, has no {self._kind} instructions: its source has "
                    "none, or its folder is of format 1, which keeps only the first instruction"
                )

    def copy_with_epoch(self, epoch: Epoch) -> "Instructions":
        """Return a copy with another epoch, which shares the paraphrases that have been read."""
        duplicate = copy.copy(self)
        duplicate.epoch = epoch
        return duplicate

    def _list_paraphrases(self, episode: int) -> list[str]:
        ref = self._episodes[episode]
        if self._kind is None:
            return [ref.info.task]
        if ref.dataset not in self._paraphrases_by_dataset:
            folder = ref.store.folder
            folder.fetch_file(PARAPHRASES_FILE)  # Fetching only some episodes from the Hub leaves it out.
            self._paraphrases_by_dataset[ref.dataset] = read_paraphrases(folder, self._kind)
        return self._paraphrases_by_dataset[ref.dataset][ref.index]
