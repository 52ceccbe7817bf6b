"""Give windows to openpi's data loader."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from robomme_data.core import columns
from robomme_data.core.errors import UsageError, as_flag, as_path
from robomme_data.core.exports import exported
from robomme_data.core.files import write_atomically
from robomme_data.history.sample import list_cameras
from robomme_data.history.sampler import Sample, Sampler
from robomme_data.loading.selection import Samples
from robomme_data.loading.windows import Windows, load_windows
from robomme_data.storage.formats.openpi import OpenpiTarget, format_norm_stats


@exported
class OpenpiDataset(Samples):
    """A replacement for openpi's `LeRobotDataset`, with the keys that `--preset openpi` writes.

    Each sample also has `prompt`, and the `history.*` keys of `load_windows`. With `future=`, it has the
    `future.*` keys too. Those are targets, so keep them out of the model's inputs. The state and the actions
    are as recorded, because openpi normalises them itself.

    Args:
        source: A dataset's folder, name or Hub id, or a list of them to join.
        history: The sampler that picks the past steps of each sample. None gives single frames.
        action_horizon: The number of actions in the model's chunk.
        cache: Decode each frame now, once, into the cache of `Windows.cached`. False decodes the frames of
            each sample when it is read. The samples are the same.
        options: Further options of `load_windows`.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        history: Sampler | None = None,
        *,
        action_horizon: int,
        cache: bool = True,
        **options: Any,
    ) -> None:
        if options.get("relative_actions"):
            raise UsageError("leave out relative_actions: openpi's DeltaActions subtracts the state itself")
        self._load_arguments: dict[str, Any] = {
            "source": source,
            "history": history,
            "action_horizon": action_horizon,
        }
        self._load_arguments |= options
        windows = load_windows(**self._load_arguments)
        self._windows = windows.cached() if as_flag("cache", cache) else windows

    @property
    def windows(self) -> Windows:
        """The windows behind these samples, with the same indices."""
        return self._windows

    def __len__(self) -> int:
        return len(self._windows)

    def _read(self, indices: Sequence[int]) -> list[Sample]:
        return [self._reshape(sample) for sample in self._windows[indices]]

    def _reshape(self, sample: Sample) -> Sample:
        """Give a sample openpi's keys, and its current images the shape (3, H, W)."""
        sample["prompt"] = sample.pop(columns.TASK)
        for camera in list_cameras(sample):
            image = sample.pop(columns.image(camera))
            sample[OpenpiTarget().name_image_key(camera)] = image.transpose(2, 0, 1)
        return sample

    def save_norm_stats(self, folder: str | os.PathLike[str], *, delta: bool = True) -> Path:
        """Write `norm_stats.json` without reading any image. This replaces `compute_norm_stats.py`.

        Args:
            folder: The config's `assets_dir`, followed by its `asset_id`.
            delta: Whether the config has `DeltaActions` for the joints. Recorded deltas need False.

        Returns:
            The path of the file.
        """
        delta = as_flag("delta", delta)
        if delta and any(robot.has_delta_actions for robot in self._windows._robots()):  # noqa: SLF001
            raise UsageError(
                "these actions are deltas already. Leave DeltaActions and AbsoluteActions out of openpi's "
                "config, and pass delta=False"
            )
        arguments = self._load_arguments.copy()
        arguments["relative_actions"] = delta
        statistics = load_windows(**arguments).statistics()
        norm_stats = format_norm_stats(statistics[columns.STATE], statistics[columns.ACTION])
        content = json.dumps(norm_stats, indent=2).encode()
        path = as_path("folder", folder) / "norm_stats.json"
        if path.exists() and path.read_bytes() != content:
            raise UsageError(f"{path} holds other statistics, which a checkpoint may need. Delete it first")
        write_atomically(path, content)
        return path
