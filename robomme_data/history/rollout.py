"""`Rollout`: the steps of one running episode, kept for as long as the sampler may still pick them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.clocks import count_steps
from robomme_data.core.episode import Pixels
from robomme_data.core.errors import UsageError
from robomme_data.core.media.encoders import EncoderRecord, FrameEncoder
from robomme_data.core.memory import require_memory
from robomme_data.history.events import require_known_grippers
from robomme_data.history.observations import ObservationCopier, make_unencoded_key
from robomme_data.history.sample import Assembly
from robomme_data.history.sampler import PADDING, PixelUse, Sample, Sampler, Steps, hide_undeclared

# The function that made the features, or the folder of a recorded model.
EncoderArgument = FrameEncoder | str | os.PathLike[str] | None


class RolloutEncoder:
    """The encoder that turns frames into the features of training. Copies of a buffer share one.

    Attributes:
        record: What `embed` recorded about the encoder.
        argument: The `encoder` that the user passed, if any.
    """

    def __init__(self, record: EncoderRecord, argument: EncoderArgument) -> None:
        self.record = record
        self.argument = argument
        self._encoder: FrameEncoder | None = None
        # A wrong or missing encoder is refused now. A recorded model waits, since `to_json` does not need it.
        if argument is not None or not record.is_rebuildable:
            self.load()

    def load(self) -> FrameEncoder:
        """Return the encoder. The first call loads it, and checks that it gives the recorded output."""
        if self._encoder is None:
            self._encoder = self.record.encoder(self.argument)
        return self._encoder

    def encode(self, recorded_camera: str, frames: Pixels) -> NDArray[Any]:
        """Return a row of features for each of the frames, which have shape (N, H, W, 3)."""
        return self.record.encode(self.load(), recorded_camera, frames)


@dataclass
class _PushedSteps:
    """What a rollout has seen so far. It holds only built-in types and arrays, which a pickle can carry.

    Attributes:
        step: The step that was pushed last, in recorded steps.
        demo_count: How many frames of a video demonstration were pushed.
        execution_count: How many observations were pushed after them.
        latest: The values of the step that was pushed last, by robot key.
        by_step: The values of each step that the sampler may still pick. It includes `latest` itself.
        states: The state at every step, of shape (steps, D), if the sampler needs states.
        scores: The scores of every scored frame, if the sampler needs pixels.
        last_scored_frame: The frame with which the next scored frame is compared.
        subtask_starts: The steps that were marked as the start of a subtask, in rising order.
    """

    step: int = -1
    demo_count: int = 0
    execution_count: int = 0
    latest: Sample = field(default_factory=dict)
    by_step: dict[int, Sample] = field(default_factory=dict)
    states: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))
    scores: list[NDArray[np.float32]] = field(default_factory=list)
    last_scored_frame: Pixels | None = None
    subtask_starts: list[int] = field(default_factory=list)


class Rollout:
    """One running episode of a `HistoryBuffer`. It gives the `Assembly` its `EpisodeValues`."""

    def __init__(
        self,
        assembly: Assembly,
        image_size: tuple[int, int] | None,
        encoder: RolloutEncoder | None,
        *,
        fast_resize: bool,
    ) -> None:
        if assembly.history is not None:
            require_known_grippers(assembly.history, assembly.robot)
        self.assembly = assembly
        self._encoder = encoder
        encoded_shapes = encoder.record.frame_shapes if encoder else {}
        self._copier = ObservationCopier(assembly, image_size, encoded_shapes, fast_resize=fast_resize)
        self._score_frame = assembly.pixels.scorer() if assembly.pixels else None
        self._keys_with_history = _list_keys_with_history(assembly)
        self._pushed = _PushedSteps()

    @property
    def execution_start(self) -> int:
        """The first step after the video demonstration, as far as that has been pushed."""
        return self._pushed.demo_count

    @property
    def latest_state(self) -> NDArray[np.float32]:
        """The state of the step that was pushed last."""
        state: NDArray[np.float32] = self._pushed.latest[columns.STATE]
        return state

    @property
    def kept_step_count(self) -> int:
        """How many steps are kept for the history."""
        return len(self._pushed.by_step)

    @property
    def steps_into_phase(self) -> int:
        """The recorded steps since the start of execution, or in a video demonstration since its start."""
        pushed = self._pushed
        return pushed.step - pushed.demo_count if pushed.execution_count else pushed.step

    def make_flags(self) -> Sample:
        """Return the keys that streams and sequences add to the sample of the step that was pushed last."""
        return {
            columns.IS_FIRST: np.bool_(self._pushed.step == 0),
            columns.IS_VIDEO_DEMO: np.bool_(self._pushed.execution_count == 0),
        }

    def mark_subtask(self) -> None:
        """Mark the step that was pushed last as the start of a subtask."""
        pushed = self._pushed
        if pushed.step not in pushed.subtask_starts:
            pushed.subtask_starts.append(pushed.step)

    def make_sample(self) -> Sample:
        """Return a policy's inputs at the step that was pushed last."""
        return self.assembly.start_sample(self, self._pushed.step).finish()

    def add(self, observation: Mapping[str, Any], *, is_video_demo: bool) -> None:
        """Add the next step. An observation that is refused changes nothing."""
        pushed = self._pushed
        if is_video_demo and pushed.execution_count > 0:
            raise UsageError(
                "a video demonstration must come before execution; call reset() between episodes"
            )
        previous_action = self._copy_previous_action(observation, is_video_demo=is_video_demo)
        values = self._copier.copy_values(observation)
        if pushed.step < 0:
            self._require_memory_for_window(values)
        step = pushed.demo_count + count_steps(pushed.execution_count, self.assembly.pace)
        self._score_if_due(step, values)

        # The observation has passed every check, so the rollout may change from here on.
        self._copier.remember_shapes(values)
        if columns.TASK in observation:
            values[columns.TASK] = observation[columns.TASK]
        if previous_action is not None:
            self._pair_action(previous_action, values)
        self._advance(step, values, is_video_demo=is_video_demo)

    def _copy_previous_action(
        self, observation: Mapping[str, Any], *, is_video_demo: bool
    ) -> NDArray[np.float32] | None:
        robot = self.assembly.robot
        if not robot.past_actions:
            return None
        key = columns.PREVIOUS_ACTION
        has_played = self._pushed.execution_count > 0
        if observation.get(key) is None:
            if has_played:
                raise UsageError(f"past_actions needs {key!r}, the action that led to this observation")
            return None
        if is_video_demo:
            raise UsageError(f"a video demonstration shows no actions, so leave out {key!r}")
        # If the action comes first, even the first row of a recording has one, and a replay pushes it.
        if not has_played and robot.pairing == "observation_first":
            raise UsageError(f"no action was played yet, so leave out {key!r}")
        return self._copier.copy_numbers(key, observation[key])

    def _require_memory_for_window(self, values: Sample) -> None:
        history = self.assembly.history
        if history is None:
            return
        keys = self.assembly.robot.to_robot_keys(self.assembly.history_keys)
        slot_bytes = sum(values[key].nbytes for key in keys) // history.slots_per_frame
        window_bytes = slot_bytes * history.slots(self.assembly.clock)
        require_memory(
            f"one window of {history!r}", window_bytes, "use fewer frames, or a smaller image_size"
        )

    def _score_if_due(self, step: int, values: Sample) -> None:
        pixels = self.assembly.pixels
        if pixels is None or self._score_frame is None or pixels.scored_steps(step)[-1] != step:
            return
        robot = self.assembly.robot
        if pixels.camera in robot.features:  # `embed` scored the frames at their recorded size.
            frame = values[make_unencoded_key(robot.cameras[pixels.camera])]
        else:
            frame = values[robot.to_robot_key(columns.image(pixels.camera))]
        self._pushed.scores.append(self._score_frame(frame))
        self._pushed.last_scored_frame = frame

    def _pair_action(self, previous_action: NDArray[np.float32], new_values: Sample) -> None:
        """Store an action with the step in whose row a recording would have it."""
        values_before = self._pushed.latest
        if self.assembly.robot.pairing == "observation_first":
            values_before[columns.ACTION] = previous_action
            return
        # In RoboMME a row holds the action that led to it. No action led to the first frame of a rollout,
        # so that frame gets the first action played.
        new_values[columns.ACTION] = previous_action
        if self._pushed.execution_count > 0:
            values_before.setdefault(columns.ACTION, previous_action)

    def _advance(self, step: int, values: Sample, *, is_video_demo: bool) -> None:
        pushed = self._pushed
        for key in pushed.latest.keys() - self._keys_with_history:
            del pushed.latest[key]
        pushed.step = step
        pushed.latest = values
        if is_video_demo:
            pushed.demo_count += 1
        else:
            pushed.execution_count += 1
        if pushed.execution_count == 1:  # The labels also start a subtask at the first step of execution.
            self.mark_subtask()

        history = self.assembly.history
        if history is None:
            return
        pushed.by_step[step] = values
        if history.needs_state:
            state = values[columns.STATE]
            pushed.states = np.append(pushed.states, state).reshape(-1, *state.shape)
        # Until the demonstration has ended, a sampler cannot tell which of its frames it will pick.
        if not is_video_demo:
            self._forget_unneeded_steps(history)

    def _forget_unneeded_steps(self, history: Sampler) -> None:
        retains_every_step = type(history).retains is Sampler.retains
        if retains_every_step:  # Asking anyway would make each push slower as the episode grows.
            return
        kept_steps = np.fromiter(self._pushed.by_step, np.int64)
        now = hide_undeclared(history, self.assembly.make_moment(self, self._pushed.step))
        is_needed = history.retains(kept_steps, now)
        for step in kept_steps[~is_needed].tolist():
            del self._pushed.by_step[step]

    def states(self) -> NDArray[np.float32]:
        """Return the state at each step so far. Do not change the array."""
        return np.asarray(self._pushed.states)

    def scores(self, pixels: PixelUse) -> NDArray[np.float32]:
        """Return a row of scores for each frame that was scored so far."""
        return np.array(self._pushed.scores)

    def subtask_starts(self) -> Sequence[int]:
        """Return the steps that were marked so far."""
        return self._pushed.subtask_starts

    def read_instruction(self, step: int) -> Sample:
        """Return the key `task`, if the latest observation has it."""
        latest = self._pushed.latest
        return {columns.TASK: latest[columns.TASK]} if columns.TASK in latest else {}

    def read_rows(self, key: str, steps: Steps) -> NDArray[Any]:
        """Return the values of a robot key at these steps."""
        slot_values = self._get_slot_values(steps)
        if key.startswith(columns.FEATURES_PREFIX):
            self._encode_waiting_frames(key.removeprefix(columns.FEATURES_PREFIX), slot_values)
        current = self._get_current_value(key)
        rows = np.empty((len(steps), *current.shape), current.dtype)
        for slot, values in enumerate(slot_values):
            rows[slot] = 0 if values is None else values[key]
        return rows

    def read_actions(self, steps: Steps) -> NDArray[np.float32]:
        """Return the action that is paired with each of these steps."""
        actions = np.zeros((len(steps), len(self.assembly.robot.action_names)), np.float32)
        for slot, values in enumerate(self._get_slot_values(steps)):
            if values is not None:
                actions[slot] = values[columns.ACTION]
        return actions

    def read_tokens(self, camera: str, steps: Steps, positions: Steps) -> NDArray[Any]:
        """Return one token of each step's features, by its position in the grid."""
        slot_values = self._get_slot_values(steps)
        self._encode_waiting_frames(camera, slot_values)
        key = columns.features(camera)
        current = self._get_current_value(key)
        token_width = current.shape[-1]
        tokens = np.zeros((len(steps), token_width), current.dtype)
        for slot, values in enumerate(slot_values):
            if values is not None:
                tokens[slot] = values[key].reshape(-1, token_width)[positions[slot]]
        return tokens

    def _get_current_value(self, key: str) -> Any:
        if key not in self._pushed.latest:
            observation_key = key.replace(columns.FEATURES_PREFIX, columns.IMAGE_PREFIX)
            raise UsageError(f"the observation pushed last lacks {observation_key!r}, which a sample needs")
        return self._pushed.latest[key]

    def _get_slot_values(self, steps: Steps) -> list[Sample | None]:
        """Return the values of each step, with None for padding."""
        return [None if step == PADDING else self._get_step_values(step) for step in steps.tolist()]

    def _get_step_values(self, step: int) -> Sample:
        if step == self._pushed.step:
            return self._pushed.latest
        if step in self._pushed.by_step:
            return self._pushed.by_step[step]
        message = (
            f"{self.assembly.history!r} picked step {step} after its `retains` had returned False for it"
        )
        if self.assembly.pace > 1:
            message += ", or no action led to that step"
        raise UsageError(message)

    def _encode_waiting_frames(self, recorded_camera: str, slot_values: Sequence[Sample | None]) -> None:
        """Encode the waiting frames of these slots and of the current step, in one batch."""
        frame_key = make_unencoded_key(recorded_camera)
        waiting_by_id = {}  # A step may fill several slots, and is encoded once.
        for values in (*slot_values, self._pushed.latest):
            if values is not None and frame_key in values:
                waiting_by_id[id(values)] = values
        if not waiting_by_id or self._encoder is None:
            return

        frames = np.stack([values[frame_key] for values in waiting_by_id.values()])
        features = self._encoder.encode(recorded_camera, frames)
        for values, row in zip(waiting_by_id.values(), features, strict=True):
            # A view of the row would keep the whole batch in memory.
            values[columns.features(recorded_camera)] = np.array(row)
            del values[frame_key]

    def export_steps(self) -> dict[str, Any]:
        """Return all that was pushed so far as built-in types and arrays, for a pickle."""
        return {"pushed": dict(vars(self._pushed)), "shapes": self._copier.shapes}

    def restore_steps(self, exported: Mapping[str, Any]) -> None:
        """Continue from what `export_steps` returned."""
        self._pushed = _PushedSteps(**exported["pushed"])
        self._copier.shapes = exported["shapes"]
        if self._score_frame is not None and self._pushed.last_scored_frame is not None:
            self._score_frame(self._pushed.last_scored_frame)  # The scorer compares the next frame with it.


def _list_keys_with_history(assembly: Assembly) -> set[str]:
    """Return the keys that are still needed once a step is no longer the current one."""
    robot = assembly.robot
    keys = {columns.ACTION, *robot.to_robot_keys(assembly.history_keys)}
    for camera in robot.features:
        if camera in robot.cameras and camera in assembly.history_cameras:
            recorded_camera = robot.cameras[camera]
            keys |= {columns.features(recorded_camera), make_unencoded_key(recorded_camera)}
    return keys
