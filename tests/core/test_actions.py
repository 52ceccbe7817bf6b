"""What the names and the numbers of a dataset tell about its actions."""

import numpy as np
import pytest

from robomme_data.core.actions import has_actions_equal_to_states, infer_action_type, list_delta_names
from robomme_data.core.episode import Schema, Tables


def drive_arm(steps, seed=0):
    """Return the positions of a lagging arm of 4 joints, and the target that it got at each of them."""
    rng = np.random.default_rng(seed)
    waypoints = rng.uniform(-1, 1, (steps // 20 + 2, 4))
    times = np.arange(steps) / 20
    targets = np.stack([np.interp(times, range(len(waypoints)), joint) for joint in waypoints.T], axis=1)
    positions = np.tile(targets[0], (steps, 1))
    for step in range(1, steps):
        positions[step] = (positions[step - 1] + targets[step - 1]) / 2
    return positions, targets


def with_velocities(positions):
    return np.hstack([positions, 20 * np.gradient(positions, axis=0)])


NOISE = np.random.default_rng(1).normal(size=(600, 4))
# Each case makes a state and an action of the positions and the targets.
CASES = {
    "targets": (lambda at, to: (at, to), "absolute", "absolute"),
    "targets and a wider state": (lambda at, to: (with_velocities(at), to), "absolute", "absolute"),
    "targets in other units and order": (lambda at, to: (57 * at[:, ::-1] + 9, to), "unknown", "absolute"),
    "deltas": (lambda at, to: (at, to - at), "unknown", "delta"),
    "scaled deltas and a wider state": (
        lambda at, to: (with_velocities(at), 10 * (to - at)),
        "unknown",
        "delta",
    ),
    "noise": (lambda at, to: (at, NOISE[: len(at)]), "unknown", "unknown"),
    "no movement": (lambda at, to: (0 * at, 0 * to), "unknown", "unknown"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_numbers_give_the_action_type_only_where_they_are_clear(case):
    make, of_few_steps, of_many_steps = CASES[case]
    for steps, expected in ((60, of_few_steps), (600, of_many_steps)):
        state, action = make(*drive_arm(steps))
        assert infer_action_type([Tables(state.astype("f4"), action.astype("f4"))]) == expected


def test_a_video_demonstration_does_not_count():
    positions, targets = drive_arm(600)
    assert infer_action_type([Tables(positions, targets, execution_start=599)]) == "unknown"


def test_actions_that_copy_a_part_of_a_wider_state_repeat_it():
    positions, targets = drive_arm(30)
    assert has_actions_equal_to_states(Tables(with_velocities(positions), positions))
    assert not has_actions_equal_to_states(Tables(with_velocities(positions), targets))
    assert not has_actions_equal_to_states(Tables(np.hstack([positions, 0 * positions]), 0 * positions))


@pytest.mark.parametrize(
    ("action_type", "names", "expected"),
    [
        ("pose_delta", ("x", "yaw", "Gripper"), ["x", "yaw"]),
        ("delta", ("delta_x", "claw"), ["delta_x"]),
        ("joint_delta", ("action_0", "action_1"), []),
        ("unknown", ("x", "gripper"), []),
    ],
)
def test_a_dimension_that_may_be_a_gripper_is_not_taken_for_a_delta(action_type, names, expected):
    assert list_delta_names(Schema("arm", (), names, (), action_type=action_type)) == expected
