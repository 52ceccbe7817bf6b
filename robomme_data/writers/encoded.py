"""What the folder writers get of an episode whose long work is done, and what they give back."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.digests import Checksum
from robomme_data.core.trajectory import Tables

# Each file of a folder by its path there: new content, or a file that is encoded already.
FolderFiles = Iterator[tuple[str, bytes | Checksum]]


@dataclass(frozen=True)
class EncodedEpisode:
    tables: Callable[[], Tables]
    histograms: Callable[[], NDArray[np.int64]]  # (camera, channel, level)
    videos: Mapping[str, Checksum]  # by camera
