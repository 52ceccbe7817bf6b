"""Windows for openpi's data loader."""

import json
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from robomme_data.core import columns
from robomme_data.core.errors import UsageError, true_or_false
from robomme_data.core.files import write_atomically
from robomme_data.history.sample import cameras_in
from robomme_data.history.sampler import Sample, Sampler
from robomme_data.loading.selection import Samples
from robomme_data.loading.windows import Windows, load_windows
from robomme_data.storage.formats.openpi import Openpi


class OpenpiDataset(Samples):
    """Takes the place of openpi's `LeRobotDataset`, with the keys that `--preset openpi` writes.

    Each sample also has `prompt`, and the `history.*` keys of `load_windows`.

    Args:
        source: A dataset's folder, name or Hub id, or a list of them to join.
        history: Picks the past steps of each sample. None gives single frames.
        action_horizon: That of the model.
        options: Further options of `load_windows`.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        history: Sampler | None = None,
        *,
        action_horizon: int,
        **options: Any,
    ) -> None:
        if options.get("relative_actions"):
            raise UsageError("leave out relative_actions: openpi's DeltaActions subtracts the state itself")
        self._load = partial(load_windows, source, history, action_horizon=action_horizon, **options)
        self._windows = self._load()

    @property
    def windows(self) -> Windows:
        """The windows behind these samples, with the same indices."""
        return self._windows

    def __len__(self) -> int:
        return len(self._windows)

    def _read(self, indices: Sequence[int]) -> list[Sample]:
        return [self._arranged(sample) for sample in self._windows[indices]]

    def _arranged(self, sample: Sample) -> Sample:
        sample["prompt"] = sample.pop(columns.TASK)
        for camera in cameras_in(sample):
            sample[Openpi().image_key(camera)] = sample.pop(columns.image(camera)).transpose(2, 0, 1)
        return sample

    def save_norm_stats(self, folder: str | os.PathLike[str], *, delta: bool = True) -> Path:
        """Write `norm_stats.json` in place of `compute_norm_stats.py`, and return its path. No image is read.

        Args:
            folder: The config's `assets_dir`, followed by its `asset_id`.
            delta: Whether the config has `DeltaActions` for the joints.
        """
        statistics = self._load(relative_actions=true_or_false("delta", delta)).statistics()
        content = {
            name: {each: statistics[key][each] for each in ("mean", "std", "q01", "q99")}
            for name, key in (("state", columns.STATE), ("actions", columns.ACTION))
        }
        path, text = Path(folder) / "norm_stats.json", json.dumps({"norm_stats": content}, indent=2).encode()
        if path.exists() and path.read_bytes() != text:
            raise UsageError(f"{path} holds other statistics, which a checkpoint may need. Delete it first")
        write_atomically(path, text)
        return path
