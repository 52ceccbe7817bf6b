"""What a LeRobot policy asks for, and how a sample becomes that, in training and at rollout alike."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from robomme_data.core import columns
from robomme_data.core.errors import UsageError
from robomme_data.history.sampler import Sample, Sampler
from robomme_data.history.samplers import Recent

INPUTS_FILE = "history_inputs.json"  # beside a checkpoint's weights

_LENGTH_FLAGS = {"pi05": "--policy.use_visual_memory=true --policy.memory_frames="}


def buffer_file(dataset: str | None = None) -> str:
    """Beside a checkpoint's weights. Where different robots were joined, each dataset has its own."""
    return "history_buffer.json" if dataset is None else f"history_buffer.{dataset}.json"


@dataclass(frozen=True)
class Request:
    """A policy's delta indices: for each key with a time axis, its steps counted from the current one."""

    policy: str
    offsets: Mapping[str, Sequence[int]]

    @property
    def actions(self) -> Sequence[int]:
        return self.offsets.get(columns.ACTION, [0])

    @property
    def history_keys(self) -> list[str]:
        return [key for key, each in self.offsets.items() if key != columns.ACTION and list(each) != [0]]

    def own_sampler(self) -> Sampler | None:
        """The one that picks the steps which LeRobot itself would."""
        past = self._past()
        return Recent(frames=len(past), stride=past[1] - past[0]) if past else None

    def require_slots(self, history: Sampler, clocks: Iterable[Fraction]) -> None:
        frames = len(self._past())
        if wrong := {history.slots(clock) for clock in clocks} - {frames}:
            slots = max(wrong)
            flag = _LENGTH_FLAGS.get(self.policy, "--policy.n_obs_steps=")
            advice = (
                f"Pass {flag}{slots}, or a sampler with {frames} slots"
                if frames
                else f"Pass {flag}{slots} if it can take one, or leave out --history"
            )
            takes = f"{frames} frames" if frames else "no history"
            raise UsageError(
                f"{history!r} has {slots} slots, and the policy {self.policy} takes {takes}. {advice}"
            )

    def _past(self) -> list[int]:
        asked = sorted({tuple(self.offsets[key]) for key in self.history_keys})
        if not asked:
            return []
        past, steps = list(asked[0]), " and ".join(str(list(each)) for each in asked)
        if any(max(each) > 0 for each in asked):
            cause = "future frames, which a sample never holds"
        elif len(asked) > 1 or past[-1] != 0 or len(set(np.diff(past))) > 1:
            cause = "more than one evenly spaced history that ends now"
        else:
            return past
        raise UsageError(f"the policy {self.policy} asks for {cause}: steps {steps}. Use plain lerobot-train")


@dataclass(frozen=True)
class PolicyInputs:
    """LeRobot has no history keys. It gives the observation a time axis, whose last slot is now."""

    frames: Mapping[str, int | None]  # by key, the length of that axis, if it has one
    padding: Mapping[str, list[float]]  # by key, what the policy's normaliser turns into zero

    @classmethod
    def of(cls, keys: Iterable[str], request: Request, padding: Mapping[str, list[float]]) -> "PolicyInputs":
        return cls({key: len(request.offsets.get(key, ())) or None for key in keys}, padding)

    def arrange(self, sample: Sample) -> Sample:
        """With images as (C, H, W) uint8, and `<key>_is_pad` for each key that has a time axis."""
        item = {columns.TASK: sample.get(columns.TASK, "")}
        for key, frames in self.frames.items():
            values, is_image = sample[key], key.startswith(columns.IMAGE_PREFIX)
            if frames:
                values, item[f"{key}_is_pad"] = self._with_time_axis(sample, key, frames)
                values = values[0] if is_image and frames == 1 else values  # as LeRobot's own reader does
            item[key] = np.moveaxis(values, -1, -3) if is_image else values
        return item

    def _with_time_axis(self, sample: Sample, key: str, frames: int) -> tuple[Any, Any]:
        values = sample.get(columns.history(key))
        if frames == 1 or values is None:  # such as a camera outside `history_cameras`
            values, is_pad = np.zeros((frames, *sample[key].shape), sample[key].dtype), np.ones(frames, bool)
            values[-1], is_pad[-1] = sample[key], False
        else:
            is_pad = ~sample[columns.HISTORY_MASK]
            shift = int(is_pad[::-1].argmin())  # padding on the right, as FrameSamp's, goes to the left
            if shift or key in self.padding:  # `roll` copies, so the sample stays as it is
                values, is_pad = np.roll(values, shift, axis=0), np.roll(is_pad, shift)
        if key in self.padding:
            values[is_pad] = np.reshape(self.padding[key], values.shape[1:])
        is_absent = not sample.get(columns.camera_mask(key.removeprefix(columns.IMAGE_PREFIX)), True)
        return values, is_pad | is_absent
