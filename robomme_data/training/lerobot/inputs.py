"""Describe what a LeRobot policy asks for, and reshape a sample into that.

LeRobot has no `history.*` keys. Instead, an observation gets a time axis whose last slot is the current step.
Training and rollout both use this module, so the policy gets the same inputs in both.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.errors import UsageError
from robomme_data.history.sampler import Sample, Sampler
from robomme_data.history.samplers import Recent

# This file lies beside a checkpoint's weights, and stores a `PolicyInputs`.
INPUTS_FILE = "history_inputs.json"

# These flags set how many frames a policy takes. The number follows them.
_DEFAULT_FRAMES_FLAG = "--policy.n_obs_steps="
_FRAMES_FLAG_BY_POLICY = {"pi05": "--policy.use_visual_memory=true --policy.memory_frames="}


def name_buffer_file(dataset: str | None = None) -> str:
    """Return the name of a buffer's file in a checkpoint. With different robots, each dataset has one."""
    return "history_buffer.json" if dataset is None else f"history_buffer.{dataset}.json"


@dataclass(frozen=True)
class PolicyRequest:
    """The steps that a policy asks for. LeRobot calls them delta indices.

    Attributes:
        policy: The policy's type, such as "diffusion".
        offsets: For each key with a time axis, the steps counted from the current one. An example is
            `{"observation.state": [-1, 0], "action": [-1, 0, 1, 2]}`.
    """

    policy: str
    offsets: Mapping[str, Sequence[int]]

    @property
    def action_offsets(self) -> Sequence[int]:
        """The steps of the chunk of actions, counted from the current one."""
        return self.offsets[columns.ACTION]

    @property
    def history_keys(self) -> list[str]:
        """The observations of which the policy asks for more than the current step."""
        return [key for key, steps in self.offsets.items() if key != columns.ACTION and list(steps) != [0]]

    def make_default_sampler(self) -> Sampler | None:
        """Return the sampler that picks the steps that LeRobot itself would pick."""
        offsets = self._find_history_offsets()
        if not offsets:
            return None
        return Recent(frames=len(offsets), stride=offsets[1] - offsets[0])

    def require_matching_slots(self, history: Sampler, clocks: Iterable[Fraction]) -> None:
        """Raise `UsageError` unless, on each clock, the sampler has one slot for each frame of the policy."""
        frames = len(self._find_history_offsets())
        wrong_counts = {history.slots(clock) for clock in clocks} - {frames}
        if not wrong_counts:
            return
        slots = max(wrong_counts)
        flag = _FRAMES_FLAG_BY_POLICY.get(self.policy, _DEFAULT_FRAMES_FLAG) + str(slots)
        mismatch = f"{history!r} has {slots} slots, and the policy {self.policy} takes"
        if frames == 0:
            raise UsageError(f"{mismatch} no history. Pass {flag} if it can take one, or leave out --history")
        raise UsageError(f"{mismatch} {frames} frames. Pass {flag}, or a sampler with {frames} slots")

    def _find_history_offsets(self) -> tuple[int, ...]:
        """Return the steps of the policy's history, such as (-6, -3, 0). Refuse what no window can give."""
        distinct = sorted({tuple(self.offsets[key]) for key in self.history_keys})
        if not distinct:
            return ()
        offsets = distinct[0]
        is_evenly_spaced = len(set(np.diff(offsets))) <= 1
        if any(max(steps) > 0 for steps in distinct):
            cause = "future frames, which this command never gives to a policy"
        elif len(distinct) > 1 or offsets[-1] != 0 or not is_evenly_spaced:
            cause = "something other than one evenly spaced history that ends now"
        else:
            return offsets
        listed = " and ".join(str(list(steps)) for steps in distinct)
        raise UsageError(
            f"the policy {self.policy} asks for {cause}: steps {listed}. Use plain lerobot-train"
        )


@dataclass(frozen=True)
class PolicyInputs:
    """A description of the observations that a policy takes. It is stored with each checkpoint.

    Attributes:
        frames: For each key, the length of its time axis, or None if it has no time axis.
        padding: For some keys, the value of a padded slot. The policy's normaliser turns that value into
            zero, whereas a plain zero could become a huge number.
    """

    frames: Mapping[str, int | None]
    padding: Mapping[str, list[float]]

    @property
    def image_keys(self) -> list[str]:
        """The keys of the cameras."""
        return [key for key in self.frames if key.startswith(columns.IMAGE_PREFIX)]

    def reshape(self, sample: Sample) -> Sample:
        """Return the sample's observations as LeRobot's reader gives them.

        Images become (C, H, W) uint8. Each key that has a time axis also gets `<key>_is_pad`.
        """
        item = {columns.TASK: sample.get(columns.TASK, "")}
        for key, frames in self.frames.items():
            values = sample[key]
            if frames is not None:
                values, item[f"{key}_is_pad"] = self._add_time_axis(sample, key, frames)
            if key.startswith(columns.IMAGE_PREFIX):
                if frames == 1:  # LeRobot's reader drops this axis from a single image, but not from a state.
                    values = values[0]
                values = np.moveaxis(values, -1, -3)
            item[key] = values
        return item

    def _add_time_axis(self, sample: Sample, key: str, frames: int) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Return a key's value in each slot, with the current step last, and which slots are padding."""
        values = sample.get(columns.history(key))
        if frames == 1 or values is None:  # For example, a camera outside `history_cameras` has no history.
            values = np.zeros((frames, *sample[key].shape), sample[key].dtype)
            values[-1] = sample[key]
            is_pad = np.arange(frames) < frames - 1
        else:
            # FrameSamp pads on the right, so that padding is moved to the left.
            is_pad = ~sample[columns.HISTORY_MASK]
            right_padding = int(is_pad[::-1].argmin())
            if right_padding > 0:
                values = np.roll(values, right_padding, axis=0)
                is_pad = np.roll(is_pad, right_padding)
        if key in self.padding:
            values = values.copy()  # The caller's sample must stay as it is.
            values[is_pad] = np.reshape(self.padding[key], values.shape[1:])
        # Where robots are joined, a robot may lack this camera.
        has_camera = sample.get(columns.camera_mask(key.removeprefix(columns.IMAGE_PREFIX)), True)
        if not has_camera:
            is_pad = np.ones_like(is_pad)
        return values, is_pad
