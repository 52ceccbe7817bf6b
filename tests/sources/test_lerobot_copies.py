"""The benchmarks' own LeRobot copies get back their task names, camera names and clocks."""

from fractions import Fraction

import numpy as np
import pytest

from robomme_data import DataError, inspect, load_analysis, load_windows
from robomme_data.sources.discovery import discover, open_tree
from robomme_data.sources.source import Selection
from tests.fixtures.collections import edit_json
from tests.fixtures.lerobot import ROBOMME_KEYS, Take, read_listing, write_lerobot, write_listing
from tests.fixtures.recording import read_code
from tests.running import convert, manifest, policy_digests, run_command

UNMASK = "watch the video carefully, then pick up the container hiding the green cube"
BIN_FILL = "put two red cubes and one blue cube into the bin, then press the button to stop"
ROUTE = "watch the video carefully, then use the stick to navigate around the sticks"
TWO_ARMS = {
    "cameras": {
        "observation.images.cam_high": "cam_head",
        "observation.images.cam_left_wrist": "cam_left_wrist",
    },
    "width": 14,
}


def official(number, task, video_steps, subgoal="pick up the container"):
    """With the columns of RoboMME's official copy."""
    texts = ["static"] * video_steps + [subgoal] * 3
    columns = {
        "is_demo": [step < video_steps for step in range(len(texts))],
        "exec_start_idx": [video_steps] * len(texts),
        "simple_subgoal": texts,
        "grounded_subgoal": [f"{text} at <17, 71>" for text in texts],
    }
    return Take(number, len(texts), task, columns)


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    episodes = [
        official(0, UNMASK, 114),
        official(1, BIN_FILL, 0),
        official(2, UNMASK, 66),
        official(3, "new", 2),
    ]
    return write_lerobot(tmp_path_factory.mktemp("copy") / "robomme", episodes, per_file=4, **ROBOMME_KEYS)


@pytest.mark.slow
def test_robommes_copy_gives_a_dataset_for_each_task(copy, out):
    result = convert(copy, out, to="arrow")
    assert [each.name for each in result.datasets] == ["VideoUnmaskSwap", "BinFill", "VideoUnmask", "robomme"]
    assert result.notices[0].endswith(
        "is a copy of RoboMME, so it gets image as front; wrist_image as wrist; "
        "the clocks declared 20, sim 20, video 30 (it declares 10 fps); rows paired action_first. "
        "A subgoal that repeats, as a move of RouteStick may, counts as one segment."
    )
    windows, analysis = load_windows(out / "VideoUnmask"), load_analysis(out / "VideoUnmask")
    assert (windows.clock, len(windows)) == (20, 3)
    assert read_code(windows[0]["observation.images.wrist"]) == (2, "wrist", 66)
    assert np.array_equal(windows[0]["action"][0], official(2, UNMASK, 66).vectors(8, 2)[66])
    assert (list(analysis.specs), list(analysis.segments.text)) == (
        ["VideoUnmask"],
        ["static", "pick up the container"],
    )
    assert analysis.episode_labels(0).targets["label.grounded_subgoal"][-1].endswith("at <17, 71>")
    run_command("verify", out, "--source", copy)


@pytest.mark.slow
def test_it_joins_a_conversion_of_the_hdf5(copy, robomme, out):
    convert(copy, out, to="arrow", task="BinFill")
    ours, theirs = manifest(out / "BinFill")["dataset"], manifest(robomme.out / "VideoUnmask")["dataset"]
    assert (ours["clocks"], ours["pairing"]) == (theirs["clocks"], theirs["pairing"])
    for key in ("robot_type", "state_names", "action_names", "has_video_demo"):
        assert ours["features"][key] == theirs["features"][key]


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"task": "VideoUnmaskSwap"}, ["VideoUnmaskSwap"]),
        ({"task": BIN_FILL}, ["BinFill"]),
        ({"task": [UNMASK, "BinFill"]}, ["VideoUnmaskSwap", "BinFill", "VideoUnmask"]),
    ],
)
def test_tasks_are_selected_by_name_or_instruction(copy, options, names):
    assert [each.name for each in inspect(copy, **options).datasets] == names


def test_episodes_go_by_the_numbers_of_the_copy(copy, out):
    assert [each.name for each in convert(copy, out, to="arrow", episodes="1").datasets] == ["BinFill"]
    with pytest.raises(DataError, match="selects none of its episodes, which are 1"):
        convert(copy, out, task="BinFill", episodes="0")


def test_no_subgoal_changes_what_is_recognised(tmp_path):
    with_labels = official(0, BIN_FILL, 2, "PLANTED")
    bare = Take(0, 5, BIN_FILL, {"is_demo": with_labels.columns["is_demo"]})
    for name, take in (("a", with_labels), ("b", bare)):
        convert(write_lerobot(tmp_path / name, [take], codec="PNG", **ROBOMME_KEYS), tmp_path / f"{name}_out")
    assert policy_digests(tmp_path / "a_out", "BinFill") == policy_digests(tmp_path / "b_out", "BinFill")


@pytest.mark.slow
def test_a_repeated_move_of_routestick_gets_its_boundary_back(tmp_path, out):
    texts = ["move to the nearest left target by circling around the stick clockwise"] * 103
    take = Take(0, 103, ROUTE, {"is_demo": [True] * 50 + [False] * 53, "simple_subgoal": texts})
    convert(write_lerobot(tmp_path / "copy", [take], **ROBOMME_KEYS), out, to="arrow", cameras="front")
    assert list(load_analysis(out).segments.start) == [0, 50, 100]


def list_more_episodes(root, lengths):
    """As in a download of the metadata and the first episode alone."""
    (first,) = read_listing(root)
    absent = {key: 1 for key in first if key.endswith("file_index")}
    more = [first | absent | {"episode_index": at, "length": each} for at, each in enumerate(lengths, 1)]
    write_listing(root, [first, *more])


def test_the_released_blocks_tell_the_two_unmask_tasks_apart_without_their_rows(tmp_path):
    source = write_lerobot(tmp_path / "robomme", [official(0, UNMASK, 2)], **ROBOMME_KEYS)
    list_more_episodes(source, [34_810 - 5 - 98, *[1] * 98, 21_668 - 99, *[1] * 99])
    found = inspect(source)
    assert [each.name for each in found.datasets] == ["VideoUnmaskSwap"]
    assert [each.key for each in found.problems] == ["episode 100-199", "episode 1-99"]


@pytest.mark.slow
def test_robotwins_copy_is_known_by_its_size(tmp_path, out):
    source = write_lerobot(tmp_path / "unified", [Take(0, task="Lift the bottle.")], fps=30, **TWO_ARMS)
    list_more_episodes(source, [*[1] * 599, 6_075_103 - 9 - 599])
    assert [each.key for each in inspect(source, task="beat_block_hammer").problems] == [
        "episode 550-599",
        "episode 600",
    ]
    convert(source, out, episodes="0", to="arrow")
    assert load_windows(out / "adjust_bottle", clock="sim").clock == Fraction(50, 3)


@pytest.mark.parametrize(
    ("instruction", "options", "name", "sim", "last_state"),
    [
        (
            "Swap the poses of the two T-blocks, as shown.",
            {"fps": 30},
            "swap_T",
            Fraction(50, 3),
            "right_gripper",
        ),
        ("Fold the clothes neatly.", {"fps": 25}, "fold_clothes", 25, "right_gripper"),
        ("Fold the clothes neatly.", {"fps": 25, "width": 16}, "fold_clothes_ee", 25, "state_15"),
        ("Fold the clothes neatly.", {"fps": 50}, "mine", None, "state_13"),
    ],
)
def test_the_copies_with_two_arms(tmp_path, instruction, options, name, sim, last_state):
    source = write_lerobot(tmp_path / "mine", [Take(0, task=instruction)], **TWO_ARMS | options)
    edit_json(source / "meta/info.json", lambda info: info.update(robot_type="unified_robot"))
    (found,) = inspect(source).datasets
    assert (found.name, found.clocks.get("sim"), found.features.state_names[-1]) == (name, sim, last_state)
    assert set(found.features.camera_names) == {"cam_head" if sim else "cam_high", "cam_left_wrist"}
    assert found.specs == (["swap_T"] if name == "swap_T" else [])


@pytest.mark.parametrize(
    ("task", "keys", "options", "works", "action_type"),
    [
        (BIN_FILL, ROBOMME_KEYS, {}, ("RoboMME",), "absolute"),
        (BIN_FILL, ROBOMME_KEYS, {"action": "state"}, ("RoboMME",), "unknown"),
        ("Swap the poses of the two T-blocks.", TWO_ARMS, {}, ("RMBench", "RoboTwin"), "absolute"),
        ("Open the drawer.", TWO_ARMS, {}, (), "unknown"),
    ],
)
def test_only_a_known_copy_has_credits_and_an_action_type(tmp_path, task, keys, options, works, action_type):
    source = write_lerobot(tmp_path / "mine", [Take(0, 3, task)], codec="PNG", **keys)
    selection = Selection(**{flag: [column] for flag, column in options.items()})
    with open_tree(source) as tree:
        (collection,) = discover(tree, selection).collections
        (location,) = collection.source.list_episodes(collection.file_sets[0])
        with collection.source.open(location) as episode:
            assert episode.provenance.credits == works
            assert episode.trajectory.schema.action_type == action_type


def test_a_demonstration_flag_alone_makes_no_copy_of_robomme(tmp_path):
    (found,) = inspect(
        write_lerobot(tmp_path / "mine", [official(0, "Wipe it.", 2)], **ROBOMME_KEYS)
    ).datasets
    assert (found.clocks, found.features.robot_type) == ({"declared": 10}, "arm")


@pytest.mark.parametrize("columns", [{}, {"is_demo": [False] * 9}])
def test_a_video_task_without_a_marked_demonstration_is_refused(tmp_path, out, columns):
    episodes = [Take(0, 9, ROUTE, columns), Take(1, 9, BIN_FILL, columns)]
    source = write_lerobot(tmp_path / "copy", episodes, **ROBOMME_KEYS)
    with pytest.raises(DataError, match="episode 0: its task starts with a video demonstration, and no row"):
        convert(source, out, to="arrow")
    assert convert(source, out, to="arrow", task="BinFill").datasets[0].rows == 9


def test_a_copy_that_declares_another_order_of_joints_keeps_its_names(tmp_path):
    names = [f"{side}_{joint}" for side in ("right", "left") for joint in range(7)]
    source = write_lerobot(tmp_path / "mine", [Take(0, task="Fold the clothes neatly.")], fps=25, **TWO_ARMS)
    edit_json(
        source / "meta/info.json", lambda info: info["features"]["observation.state"].update(names=names)
    )
    (found,) = inspect(source).datasets
    assert (found.name, list(found.features.state_names)) == ("fold_clothes", names)
