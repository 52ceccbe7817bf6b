"""`Events`, the sampler that picks the steps at which a gripper opened or closed.

A gripper's *stroke* is the distance from closed to fully open, in the units of the state. An *event* is the
step at which a gripper has moved a fifth of its stroke, against the direction of its last event. The rest of
that movement adds no event, even after a pause. An event depends on no later step, so it never changes.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.clocks import Number, normalize_number
from robomme_data.core.errors import UsageError, as_plain_scalar, as_whole_number
from robomme_data.core.exports import exported
from robomme_data.history.robot import Robot
from robomme_data.history.sampler import Moment, Sampler, Steps, check_and_store_ints, pad_left
from robomme_data.history.samplers import list_inner_samplers

# A gripper's name in the state or its index there, and its stroke.
GripperStroke = tuple[str | int, Number]

# In RoboMME, contact moves a resting finger by a few percent of its stroke, and a grasp by about half.
_MIN_SHARE_OF_STROKE = 0.2

# The strokes of the benchmarks' robots, by robot type and by name in the state. A name alone does not tell
# the unit: other datasets store a "gripper" in metres, radians or percent.
# Of two fingers only one is listed. The other may cross the threshold a step later, and give a second event.
_KNOWN_STROKES: dict[str, dict[str, Number]] = {
    # RoboMME and MIKASA-Robo store a finger's position in metres. MIKASA's VLA suite stores the sum of both.
    "panda": {"finger": 0.04, "gripper_width": 0.08},
    "panda_robosuite": {"finger_0": 0.04},  # This is RoboMemArena's robot.
    "dual_arm": {"left_gripper": 1, "right_gripper": 1},  # RoboTwin and its relatives store 0 to 1.
    "single_arm": {"gripper": 1},
}


@exported
@dataclass(frozen=True, init=False, repr=False)
class Events(Sampler):
    """The latest steps at which a gripper opened or closed, padded on the left.

    It reads only the state, so it is not an oracle. Each opening or closing gives one step: the first at
    which the gripper has moved a fifth of its stroke, the distance from closed to fully open. Smaller
    movements are ignored. Grippers that move at the same step share a slot.

    Args:
        frames: The number of slots. If there are more events, the newest are kept.
        grippers: The stroke of each gripper, by its name in the state or its index there, such as
            `{"gripper.pos": 100}`. The benchmarks' robots do not need it. Among mixed robots, each takes the
            names that its state has.
    """

    frames: int
    grippers: tuple[GripperStroke, ...]

    def __init__(
        self,
        frames: int,
        grippers: Mapping[str, Number] | Mapping[int, Number] | Iterable[GripperStroke] | None = None,
    ) -> None:
        object.__setattr__(self, "frames", frames)
        check_and_store_ints(self, "frames")
        object.__setattr__(self, "grippers", _as_gripper_strokes(grippers))

    @property
    def needs_state(self) -> bool:
        return True

    def slots(self, clock: Fraction) -> int:
        return self.frames

    def steps(self, now: Moment) -> Steps:
        openings = self._read_openings(now)
        # The robot is reset after a video demonstration, and that jump is not an event.
        start = now.execution_start
        demo_events = _find_events(openings[:, :start])
        execution_events = start + _find_events(openings[:, start:])
        return pad_left(np.concatenate([demo_events, execution_events]), self.frames)

    def retains(self, steps: Steps, now: Moment) -> NDArray[np.bool_]:
        # An event that has left the window never comes back. The current step of a video demonstration can
        # still become an event, since only the next step shows that the demonstration goes on.
        return np.isin(steps, [*self.steps(now), now.step])

    def _read_openings(self, now: Moment) -> NDArray[np.float32]:
        """Return each gripper's position in units of its stroke, of shape (grippers, steps)."""
        if now.states is None:
            raise UsageError(f"{self!r} reads states, so ask `load_windows(...).history_steps` for its steps")
        strokes = _find_strokes(self, now.robot_type, now.state_names)
        if now.states.ndim != 2 or max(strokes) >= now.states.shape[1]:
            raise UsageError(f"{self!r} has an index outside the state, of shape {now.states.shape[1:]}")
        openings = np.stack([now.states[:, index] / np.float32(stroke) for index, stroke in strokes.items()])
        if not np.isfinite(openings).all():
            raise UsageError(f"{self!r} found NaN or infinity in the state of a gripper")
        return openings

    def __repr__(self) -> str:
        if self.grippers:
            return f"Events({self.frames}, grippers={dict(self.grippers)})"
        return f"Events({self.frames})"


def _as_gripper_strokes(grippers: object) -> tuple[GripperStroke, ...]:
    """Return the argument `grippers` as sorted pairs, which can be hashed and written as JSON."""
    if grippers is None:
        return ()
    try:
        stroke_by_gripper = dict(grippers)  # type: ignore[call-overload]
    except (TypeError, ValueError):
        raise UsageError(
            f'grippers maps each gripper to its stroke, such as {{"gripper.pos": 100}}, not {grippers!r}'
        ) from None
    pairs = []
    for key, stroke in stroke_by_gripper.items():
        gripper = as_plain_scalar(key)
        if not isinstance(gripper, str):
            gripper = as_whole_number("the index of a gripper", gripper, minimum=0)
        pairs.append((gripper, normalize_number(f"the stroke of gripper {gripper!r}", stroke)))
    return tuple(sorted(pairs, key=repr))


def require_grippers(history: Sampler, robots: Sequence[Robot]) -> None:
    """Raise `UsageError` unless each `Events` in the sampler suits all robots of a joined dataset."""
    for events in _list_events(history):
        for gripper, _ in events.grippers:
            _require_in_state(events, gripper, robots)
    for robot in robots:
        require_known_grippers(history, robot)


def require_known_grippers(history: Sampler, robot: Robot) -> None:
    """Raise `UsageError` unless each `Events` in the sampler finds a gripper of this robot."""
    for events in _list_events(history):
        _find_strokes(events, robot.robot_type, robot.state_names)


def _list_events(history: Sampler) -> list[Events]:
    return [sampler for sampler in list_inner_samplers(history) if isinstance(sampler, Events)]


def _require_in_state(events: Events, gripper: str | int, robots: Sequence[Robot]) -> None:
    """Refuse a misspelled name, and an index that is too large or means something else in each robot."""
    states = list(dict.fromkeys(robot.state_names for robot in robots))
    if isinstance(gripper, int) and len(states) > 1:
        raise UsageError(f"{events!r}: these robots have different states, so give each gripper by its name")
    if not any(gripper in names or gripper in range(len(names)) for names in states):
        listing = "; ".join(", ".join(names) for names in states)
        raise UsageError(f"{events!r}: {gripper!r} is not in the state, which has {listing}")


def _find_strokes(events: Events, robot_type: str, state_names: Sequence[str]) -> dict[int, Number]:
    """Return the stroke of each of a robot's grippers, by its index in the state."""
    strokes = _index_strokes(events.grippers, state_names)
    if not strokes:
        strokes = _index_strokes(_KNOWN_STROKES.get(robot_type, {}).items(), state_names)
    if strokes:
        return strokes
    if not state_names:
        raise UsageError(
            f"{events!r} does not know this robot's state. Use the buffer of `windows.buffer()`, or pass the "
            "index of each gripper and its distance from closed to open, such as grippers={7: 0.04}"
        )
    raise UsageError(
        f"{events!r} does not know the grippers of the robot {robot_type!r}, or their units. Its state has "
        f"{', '.join(state_names)}. Pass the name of each gripper and its distance from closed to open, "
        f"such as grippers={{{state_names[-1]!r}: 1}}"
    )


def _index_strokes(grippers: Iterable[GripperStroke], state_names: Sequence[str]) -> dict[int, Number]:
    """Return the strokes by index in the state. A name that the state lacks is left out."""
    strokes = {}
    for gripper, stroke in grippers:
        if isinstance(gripper, int):
            strokes[gripper] = stroke
        else:
            strokes |= {index: stroke for index, name in enumerate(state_names) if name == gripper}
    return strokes


def _find_events(openings: NDArray[np.float32]) -> Steps:
    """Return the sorted steps at which any gripper has an event. `openings` has shape (grippers, steps)."""
    # A step that repeats the one before it cannot be an event. Leaving those out saves most of the work.
    is_new = np.ones(openings.shape[1], bool)
    is_new[1:] = (openings[:, 1:] != openings[:, :-1]).any(axis=0)
    steps = np.flatnonzero(is_new)
    if len(steps) < 2:
        return steps[:0]

    is_event = np.zeros(len(steps), bool)
    for directions in _compute_directions(openings.take(steps, axis=1)):
        moving_indices = np.flatnonzero(directions)
        moves = directions[moving_indices]
        is_reversal = np.ones(len(moves), bool)
        is_reversal[1:] = moves[1:] != moves[:-1]
        is_event[moving_indices[is_reversal]] = True
    return steps[is_event]


def _compute_directions(openings: NDArray[np.float32]) -> NDArray[np.int8]:
    """Return 1 where a gripper rises, -1 where it falls and 0 for rest or jitter, in the same shape.

    This is a backlash filter. Its output stays where it is, except that each step clips it to the interval
    [opening - dead band, opening]. So the output moves only when the gripper has crossed the dead band,
    which is `_MIN_SHARE_OF_STROKE`.
    Its start is unknown, so both the lowest and the highest possible output are tracked.
    """
    floors = openings - np.float32(_MIN_SHARE_OF_STROKE)
    lowest, highest = _chain_clips(floors, openings)
    directions = np.zeros(openings.shape, np.int8)
    is_rising = floors[:, 1:] > highest[:, :-1]
    is_falling = openings[:, 1:] < lowest[:, :-1]
    directions[:, 1:] = is_rising.astype(np.int8) - is_falling
    return directions


def _chain_clips(floors: NDArray[np.float32], ceilings: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return, for each step, the floor and the ceiling of one clip that equals all clips up to that step.

    Two clips in a row equal one clip, so a prefix scan needs only log2(steps) passes, and no loop over steps.
    The arguments have shape (grippers, steps), and the result (2, grippers, steps).
    """
    bounds = np.stack([floors, ceilings])
    shift = 1
    while shift < floors.shape[1]:
        earlier, later = bounds[..., :-shift], bounds[..., shift:]
        later_floors, later_ceilings = later[0], later[1]
        later[...] = np.minimum(np.maximum(earlier, later_floors), later_ceilings)
        shift *= 2
    return bounds
