"""Each fault is named, a new scene is no fault, and a check that could not have failed does not pass."""

from types import SimpleNamespace

import numpy as np
import pytest

from robomme_data import HistoryBuffer
from robomme_data.core.media.resize import resize_with_pad
from robomme_data.evaluation.serving.likeness import compare_with_training
from robomme_data.history.first_observations import FirstObservations, make_thumbnail
from robomme_data.history.robot import Robot
from tests.evaluation.likeness.scenes import FRONT, HOME, STATE, WRIST, draw, observe

NEW_SCENE = 100
ARM = (*(f"joint_{n}" for n in range(7)), "finger")  # These are the names of RoboMME's state.


def trained_on(observations, *, used=("front", "wrist"), names=ARM):
    thumbnails = {
        camera: np.stack([make_thumbnail(observation[key]) for observation in observations])
        for camera, key in (("front", FRONT), ("wrist", WRIST))
    }
    states = np.stack([observation[STATE] for observation in observations])
    shapes = dict.fromkeys(used, (observations[0][FRONT].shape,))
    return SimpleNamespace(
        first_observations=FirstObservations(thumbnails, states, np.abs(states).max(axis=0)),
        robot=Robot(
            state_names=names, cameras={f"renamed_{name}": name for name in used}, frame_shapes=shapes
        ),
    )


def scenes(count=8, **options):
    return [observe(scene, **options) for scene in range(count)]


BUFFER = trained_on(scenes())


def faults_of(likeness):
    return {key: finding.fault for key, finding in likeness.findings.items() if finding.fault}


def test_new_scenes_pass():
    for scene in range(NEW_SCENE, NEW_SCENE + 10):
        likeness = compare_with_training(BUFFER, observe(scene))
        assert (likeness.verdict, likeness.error, likeness.warnings) == ("pass", None, [])
        assert likeness.findings.keys() == {STATE, FRONT, WRIST}


@pytest.mark.parametrize(
    ("key", "change", "fault"),
    [
        (FRONT, lambda frame: frame[..., ::-1], "red and blue are swapped"),
        (WRIST, lambda frame: frame[::-1], "the image is flipped top to bottom"),
        (FRONT, lambda frame: frame[:, ::-1], "the image is flipped left to right"),
        (FRONT, lambda frame: frame[::-1, ::-1], "the image is turned by 180 degrees"),
        (WRIST, lambda frame: frame.swapaxes(0, 1)[::-1], "the image is turned to the left"),
        (WRIST, lambda frame: frame[::-1].swapaxes(0, 1), "the image is turned to the right"),
        (FRONT, lambda frame: frame[::-1, :, ::-1], "the image is flipped top to bottom, and red and blue"),
        (FRONT, np.zeros_like, "the image is blank"),
        (FRONT, lambda frame: np.full_like(frame, 255), "the image is blank"),
        (FRONT, lambda frame: (frame / 200).astype(np.uint8), "the image is blank"),
        (STATE, lambda state: np.r_[np.degrees(state[:7]), state[7]], "the joints are in degrees"),
        (STATE, lambda state: np.r_[state[:7], 100], "a gripper is in other units"),
        (STATE, lambda state: np.r_[state[:7], 0.08], "a gripper is in other units"),
        (STATE, lambda state: np.roll(state, 1), "the dimensions are in another order"),
        (STATE, lambda state: state[[0, 1, 2, 5, 4, 3, 6, 7]], "the dimensions are in another order"),
    ],
)
def test_a_fault_is_named(key, change, fault):
    observation = observe(NEW_SCENE)
    likeness = compare_with_training(BUFFER, observation | {key: change(observation[key])})
    assert likeness.verdict == "fail"
    assert faults_of(likeness).keys() == {key}
    assert f"In {key}, {fault}" in likeness.error
    assert "--no-likeness-check" in likeness.error


def test_radians_after_training_on_degrees():
    buffer = trained_on([scene | {STATE: np.r_[np.degrees(HOME[:7]), HOME[7]]} for scene in scenes()])
    assert "the joints are in radians" in compare_with_training(buffer, observe(NEW_SCENE)).error


def test_exchanged_cameras_are_named_even_if_the_policy_uses_only_one():
    exchanged = {STATE: HOME, FRONT: draw("wrist", NEW_SCENE), WRIST: draw("front", NEW_SCENE)}
    in_front = {FRONT: "the image is from the camera wrist"}
    assert faults_of(compare_with_training(trained_on(scenes(), used=["front"]), exchanged)) == in_front
    in_both = in_front | {WRIST: "the image is from the camera front"}
    assert faults_of(compare_with_training(BUFFER, exchanged)) == in_both


@pytest.mark.parametrize(
    "table", [(40, 160, 60), (90, 130, 230), (120, 70, 40)], ids=["green", "blue", "dim"]
)
def test_another_table_is_logged_and_does_not_stop_the_run(table):
    likeness = compare_with_training(BUFFER, observe(NEW_SCENE, table=table))
    assert (likeness.verdict, likeness.error) == ("differs", None)
    assert FRONT in likeness.warnings[0]


def test_another_pose_is_logged_and_does_not_stop_the_run():
    likeness = compare_with_training(BUFFER, observe(NEW_SCENE) | {STATE: HOME + np.eye(8)[1]})
    assert (likeness.findings[STATE].verdict, likeness.error) == ("differs", None)


def test_a_grey_scene_leaves_the_colours_undecided():
    grey = {"table": (150, 150, 150)}
    likeness = compare_with_training(trained_on(scenes(**grey)), observe(NEW_SCENE, **grey))
    assert likeness.verdict == "undecided"
    assert likeness.as_record()["findings"][FRONT]["undetectable"] == ["red and blue are swapped"]


def test_a_mirrored_object_in_a_symmetric_scene_is_no_fault():
    def with_object_at(column):
        frame = np.full((48, 48, 3), (190, 110, 60), np.uint8)
        frame[:12] = 40
        frame[24:30, column : column + 6] = 255
        return observe(0) | {FRONT: frame}

    likeness = compare_with_training(trained_on([with_object_at(4)] * 8), with_object_at(38))
    assert likeness.verdict == "undecided"
    assert likeness.findings[FRONT].undetectable == ("the image is flipped left to right",)


def test_backgrounds_that_differ_by_scene_never_pass_or_fail():
    tables = np.random.default_rng(0).integers(0, 256, (28, 3))
    observations = [observe(scene, table=table) for scene, table in enumerate(tables)]
    buffer = trained_on(observations[:8])
    verdicts = {compare_with_training(buffer, new).findings[FRONT].verdict for new in observations[8:]}
    assert verdicts <= {"undecided", "differs"}


def test_arms_that_start_at_zero_leave_degrees_and_their_order_undecided():
    at_zero = {STATE: np.array([0, 0, 0, 1] * 2, np.float32)}
    names = ("a", "b", "c", "left_gripper", "d", "e", "f", "right_gripper")
    buffer = trained_on([scene | at_zero for scene in scenes()], names=names)
    finding = compare_with_training(buffer, observe(NEW_SCENE) | at_zero).findings[STATE]
    assert finding.verdict == "undecided"
    assert finding.undetectable == (
        "the joints are in degrees, and training had radians",
        "the two arms are exchanged",
    )
    # Any pose is close to zero once it is divided by 57, which is no sign of degrees.
    another_pose = {STATE: np.array([0.6, 0, 0, 1, 0, 0, 0, 1])}
    assert compare_with_training(buffer, observe(NEW_SCENE) | another_pose).verdict == "differs"


def test_a_gripper_that_training_never_opened_is_no_fault():
    buffer = trained_on([scene | {STATE: np.r_[HOME[:7], 0]} for scene in scenes()])
    finding = compare_with_training(buffer, observe(NEW_SCENE)).findings[STATE]
    assert (finding.verdict, finding.undetectable) == ("undecided", ("a gripper is in percent",))


@pytest.mark.parametrize(
    ("buffer", "reason"),
    [(trained_on(scenes(4)), "training had 4 episodes"), (HistoryBuffer(None, 15), "windows.buffer()")],
)
def test_without_enough_of_training_nothing_is_decided(buffer, reason):
    likeness = compare_with_training(buffer, observe(NEW_SCENE) | {FRONT: np.zeros((48, 48, 3), np.uint8)})
    assert (likeness.verdict, likeness.error) == ("undecided", None)
    assert reason in likeness.reason


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (FRONT, None),
        (FRONT, np.zeros((48, 48, 3))),
        (STATE, HOME[:7]),
        (STATE, HOME * np.nan),
        (STATE, "home"),
    ],
)
def test_a_malformed_value_is_left_to_the_buffer(key, value):
    likeness = compare_with_training(BUFFER, observe(NEW_SCENE) | {key: value})
    assert (likeness.verdict, likeness.reason) == ("undecided", f"{key} could not be compared")


def test_the_padding_of_a_client_that_resizes_is_removed():
    buffer = trained_on(scenes(size=(48, 64)))
    observation = observe(NEW_SCENE, size=(48, 64))
    padded = np.empty((32, 32, 3), np.uint8)
    resize_with_pad(observation[FRONT], padded)
    assert compare_with_training(buffer, observation | {FRONT: padded}).verdict == "pass"
    flipped = compare_with_training(buffer, observation | {FRONT: padded[::-1]})
    assert faults_of(flipped) == {FRONT: "the image is flipped top to bottom"}


def test_two_fingers_are_not_two_arms_and_their_velocities_are_no_opening():
    names = (*ARM, "other_finger", "finger_velocity")
    observations = [scene | {STATE: np.r_[scene[STATE], -0.04, 0.5]} for scene in scenes()]
    buffer = trained_on(observations, names=names)
    assert compare_with_training(buffer, observations[0]).findings[STATE].verdict == "pass"
    in_other_units = observations[0] | {STATE: observations[0][STATE] * [*[1] * 7, 2, 2, 1]}
    assert "other units" in faults_of(compare_with_training(buffer, in_other_units))[STATE]
