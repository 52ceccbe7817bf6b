"""A tiny task in which only the cue tells the right action, for the tests of `baseline` and `evaluate`."""

from dataclasses import dataclass

import numpy as np
import pytest

from robomme_data import embed
from tests.fixtures.collections import write_collection
from tests.fixtures.recording import PAINT, Recording
from tests.running import NAME, convert

CUE, USE = range(4), range(13, 20)


@dataclass(frozen=True)
class Choice(Recording):
    """The arms rest, and as the recall starts go to -1, 0 or 1 by the first colour of the cue."""

    def values(self, width, salt):
        values = np.zeros((self.captures, width))
        values[USE.start + 1 :] = list(PAINT).index(self.cue_order[0]) - 1
        return values


def tiles(frames):
    """An 8x8 grid of colours, all from the first tile. The whole frame would spell the episode's number."""
    return frames[:, :8, :8].reshape(-1, 64, 3).astype(np.float32)


@pytest.fixture(scope="session")
def choice(tmp_path_factory):
    """A dataset of 24 such episodes, with the features "tiles"."""
    folder = tmp_path_factory.mktemp("choice")
    episodes = [Choice(number) for number in range(24)]
    convert(write_collection(folder / "collection", episodes), folder / "out", to="arrow")
    embed(folder / "out" / NAME, tiles, name="tiles", cameras=["cam_head"])
    return folder / "out" / NAME
