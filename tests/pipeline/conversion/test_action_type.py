"""A source that does not say what its actions are gets the type from its numbers, or from the flag."""

import json

import numpy as np
import pytest

from robomme_data import DataError, UsageError, load_windows
from robomme_data.core.episode import Schema
from robomme_data.history.buffer_json import remove_serving_keys
from robomme_data.storage.formats.groot import _find_body_parts
from tests.core.test_actions import drive_arm
from tests.fixtures.lerobot import Take, write_lerobot
from tests.running import convert, manifest, run_command


def write_arm(root, steps, make_action):
    positions, targets = drive_arm(steps)
    vectors = {"observation.state": positions.tolist(), "action": make_action(positions, targets).tolist()}
    return write_lerobot(root, [Take(0, steps, columns=vectors)], width=4, cameras={"top": "front"})


def convert_arm(source, out, **options):
    folder = convert(source, out, to="arrow", name=source.name, **options).datasets[0].folders["arrow"]
    return folder, manifest(folder)["dataset"]["features"]["action_type"]


def test_targets_are_recognised_and_their_source_still_verifies(tmp_path, out):
    source = write_arm(tmp_path / "targets", 20, lambda at, to: to)
    folder, action_type = convert_arm(source, out)
    assert action_type == "absolute"
    np.testing.assert_allclose(load_windows(folder, action_fps=5)[0]["action"][0], drive_arm(20)[1][1], 1e-6)
    run_command("verify", out, "--source", source)


@pytest.mark.slow
def test_deltas_are_recognised_and_tiny_ones_are_not_taken_for_noise(tmp_path, out):
    folder, action_type = convert_arm(
        write_arm(tmp_path / "deltas", 320, lambda at, to: (to - at) / 1000), out
    )
    assert action_type == "delta"
    with pytest.raises(UsageError, match="which are deltas"):
        load_windows(folder, action_fps=5)
    normalized = load_windows(folder, cameras=[]).normalized()
    np.testing.assert_allclose(np.std([sample["action"] for sample in normalized], axis=0), 1, 1e-3)


def test_an_unknown_type_refuses_only_what_depends_on_it_until_the_flag_settles_it(tmp_path, out):
    source = write_arm(tmp_path / "unclear", 12, lambda at, to: 100 * to)
    folder, action_type = convert_arm(source, out)
    assert action_type == "unknown"
    before = load_windows(folder, relative_actions=[0], action_horizon=2)
    assert np.array_equal(*before[-1]["action"])
    with pytest.raises(UsageError, match="--action-type absolute --overwrite"):
        load_windows(folder, action_fps=5)

    targets, _ = convert_arm(write_arm(tmp_path / "targets", 20, lambda at, to: to), out)
    assert load_windows([folder, targets]).action_spaces == ["arm/absolute"]

    unknown_buffer = json.loads(before.buffer().to_json())
    assert convert_arm(source, out, action_type="absolute", overwrite=True)[1] == "absolute"
    assert len(load_windows(folder, action_fps=5)) == 12
    # A trainer compares buffers like this before it resumes.
    absolute_buffer = json.loads(load_windows(folder, relative_actions=[0]).buffer().to_json())
    assert remove_serving_keys(unknown_buffer) == remove_serving_keys(absolute_buffer)

    with pytest.raises(DataError, match="--action-type was absolute and is now joint_delta"):
        convert_arm(source, out, action_type="joint_delta")
    convert_arm(source, out, action_type="joint_delta", overwrite=True)
    with pytest.raises(UsageError, match="disagree on the action type"):
        load_windows([folder, targets])
    normalized = load_windows([folder, targets], pad_to=4, cameras=[]).normalized()
    for statistics in normalized.statistics(by="task").values():
        np.testing.assert_allclose(statistics["action"]["mean"], 0, atol=1e-4)


def test_episodes_of_two_action_types_differ_and_so_are_never_merged():
    targets, deltas = (
        Schema("arm", ("a",), ("a",), (), action_type=name) for name in ("absolute", "joint_delta")
    )
    assert list(deltas.describe_differences(targets)) == ["the action type is joint_delta, not absolute"]


def test_groot_gets_no_span_that_covers_the_dimensions_of_another_part():
    spans = _find_body_parts(["joint_0", "velocity_0", "joint_1"])
    assert spans == {
        "arm": {"start": 0, "end": 1},
        "velocity": {"start": 1, "end": 2},
        "arm_2": {"start": 2, "end": 3},
    }
