"""RMBench's built-in specs, on the segment lengths of recorded episodes.

Each expected cue is the steps in which the head camera shows that item. The recordings came from a stand-in
planner, so one test checks that the cues follow the segments at another pace.
"""

from itertools import accumulate, groupby

import pytest

from tests.answers.test_built_in_rules import BATTERY, OPEN, TRAY, tables

COVER = "Cover the {0} block with the {0} cover."
ONTO_GREEN = "Pick up the {} block and move it onto the green mat."
PUT_BACK = "Pick up the block on the green mat and put it back to the original mat."
SWAP = [59, 14, 51, 14, 50, 14, 50, 14, 51, 14, 51, 14]

# Each task has its texts, with the length of each segment that has the text.
RECORDED = {
    "observe_and_pickup": [("Wait for wall appear.", [44]), ("Pick up the target object.", [22, 58, 13])],
    "put_back_block": [
        ("Pick up the block and move it to the center position.", [59, 14, 51]),
        ("Press the button.", [46, 13, 13, 24]),
        ("Move the block back to the front mat.", [35, 14, 50]),
    ],
    "rearrange_blocks": [
        ("Pick up the left block and move it to the left empty mat.", [60, 14, 52]),
        ("Press button.", [48, 13, 13, 23]),
        ("Pick up the right block and move it between the two mats.", [14, 57, 14, 49]),
    ],
    "swap_T": [
        ("Pick up both T-blocks with dual arms.", [60, 14]),
        ("Move dual arms to original position.", [24]),
        ("Use the left arm to place the red T-block into the initial pose of the blue T-block.", [62, 28]),
        ("Use the right arm to place the blue T-block into the initial pose of the red T-block.", [64, 28]),
    ],
    "swap_blocks": [
        (TRAY.format("right", "middle"), [58, 13, 50, 26]),
        (TRAY.format("left", "right"), [64, 13, 57]),
        (TRAY.format("right", "right"), [23]),
        (TRAY.format("left", "left"), [60, 13, 50, 24]),
        ("Press the button.", [46, 12]),
    ],
    "press_button": [
        ("Press the left button one time.", [45, 13, 13, 34, 13, 13]),
        ("Press the middle button one time.", [37, 13, 13, 34, 13, 13]),
        ("Press the confirm button.", [25, 45, 12]),
    ],
    "battery_try": [
        ("Use dual arm to pick up the batteries and place them.", [67, 16, 53, 34, 57, 34]),
        (BATTERY.format("left"), [68, 11, 73, 36]),
        (BATTERY.format("right"), [68, 11, 73, 36]),
        (BATTERY.format("left"), [68, 11, 73, 36]),
    ],
    "blocks_ranking_try": [
        ("Press the button.", [46, 13, 13]),
        ("Swap the middle block and the right block.", SWAP),
        ("Press the button.", [34, 13, 13]),
        ("Swap the left block and the right block.", SWAP),
        ("Press the button.", [34, 13, 13]),
        ("Swap the left block and the middle block.", SWAP),
        ("Press the button.", [34, 13, 12]),
    ],
    "cover_blocks": [
        (COVER.format("left"), [60, 13, 51, 14]),
        (COVER.format("middle"), [55, 13, 53, 14, 25]),
        (COVER.format("right"), [60, 13, 51, 14, 22]),
        (OPEN.format("right"), [57, 13, 51, 12, 25]),
        (OPEN.format("middle"), [60, 13, 53, 13]),
        (OPEN.format("left"), [55, 13, 51, 12, 24]),
    ],
    "place_block_mat": [
        (ONTO_GREEN.format("left"), [59, 14, 55, 25]),
        (PUT_BACK, [60, 14, 55, 24]),
        (ONTO_GREEN.format("middle"), [60, 14, 52, 25]),
        (PUT_BACK, [60, 14, 52, 24]),
        (ONTO_GREEN.format("right"), [60, 14, 52, 25]),
        (PUT_BACK, [60, 14, 52, 23]),
    ],
}

# These are the cues of each decision, by its first step.
SHOWN = {
    "observe_and_pickup": {66: [(0, 44)]},
    "put_back_block": {269: [(0, 73)]},
    "rearrange_blocks": {237: [(0, 126), (150, 200)]},
    "swap_T": {98: [(0, 74)], 188: [(0, 74)]},
    "swap_blocks": {147: [(0, 71)], 304: [(0, 71), (96, 224)], 451: [(0, 71), (96, 224), (252, 377)]},
    "press_button": {
        71: [(51, 64)],
        131: [(51, 64), (111, 124)],
        194: [(174, 187)],
        254: [(174, 187), (234, 247)],
    },
    "battery_try": {449: [(237, 278)], 637: [(237, 278), (429, 466)]},
    "blocks_ranking_try": {528: [(0, 78)], 984: [(0, 78), (468, 534)]},
    "cover_blocks": {458: [(0, 219)], 616: [(0, 219)]},
    "place_block_mat": {227: [(0, 73)], 531: [(0, 380)], 832: [(0, 681)]},
}


def list_segments(name, pace=1):
    """Return the text and the length of each segment of the task's recording."""
    return [(text, pace * length) for text, lengths in RECORDED[name] for length in lengths]


def join_neighbours(segments):
    """Return the segments as a LeRobot copy has them."""
    runs = groupby(segments, key=lambda segment: segment[0])
    return [(text, sum(length for _, length in run)) for text, run in runs]


def find_cues(name, segments):
    texts, lengths = zip(*segments, strict=True)
    _, cues = tables(name, texts, [0, *accumulate(lengths)])
    return cues


@pytest.mark.parametrize("name", RECORDED)
def test_the_cues_are_the_steps_that_show_each_item(name):
    assert find_cues(name, list_segments(name)) == SHOWN[name]


@pytest.mark.parametrize("name", RECORDED)
def test_the_cues_follow_the_segments_of_a_slower_planner(name):
    slower = find_cues(name, list_segments(name, pace=3))
    assert list(slower) == [3 * step for step in SHOWN[name]]
    for step, cues in SHOWN[name].items():
        for cue, slower_cue in zip(cues, slower[3 * step], strict=True):
            assert slower_cue == pytest.approx([3 * end for end in cue], abs=2)


@pytest.mark.parametrize("name", RECORDED)
def test_joined_segments_give_no_recalls_instead_of_wrong_ones(name):
    assert find_cues(name, join_neighbours(list_segments(name))) == {}
