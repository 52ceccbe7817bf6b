"""The built-in specs on segments as the benchmarks write them. RoboMME's are those of recorded episodes."""

from itertools import accumulate

import pytest

from robomme_data.answers.spans import AnnotatedEpisode
from robomme_data.answers.tables import apply_specs
from robomme_data.core.annotations import Segment
from robomme_data.core.tasks.spec import list_built_in_specs
from robomme_data.evaluation.comparison.specs import SpecFinder

DONE = "All tasks completed"
PICK = "pick up the container that hides the red cube"
CARRY = ("pick up the cube", "drop the cube onto target")
PLACE_END = (
    *("pick up the cube", "drop the cube onto table", "static", "static"),
    *("pick up the cube", "place the cube onto the correct target", DONE),
)
AROUND = "move to the nearest {} target by circling around the stick {}"


def tables(name, texts, starts=None, *, video=0, instruction="", benchmark="", **scene):
    """The answers, and each use's cues. By default each segment has 10 steps. A point gives its step."""
    starts = starts or range(0, 10 * len(texts) + 1, 10)
    segments = list(map(Segment, starts, starts[1:], texts))
    labels = {"grounded_subgoal": [f"at <{step}, 7>" for step in range(starts[-1])]}
    spec = SpecFinder().find(name, benchmark)
    episode = AnnotatedEpisode(0, spec, starts[-1], video, instruction, scene, segments, lambda: labels)
    found = apply_specs([episode])
    cues = {}
    for row in found.recalls:
        cues.setdefault(row.use_start, []).append((row.cue_start, row.cue_stop))
    return {row.name: row.value for row in found.answers}, cues


def test_every_built_in_task_has_recalls_and_an_answer_or_says_why_not():
    specs = list_built_in_specs()
    assert len({(spec.benchmark, spec.name.casefold()) for spec in specs}) == len(specs)
    for spec in specs:
        assert spec.benchmark
        assert spec.remember
        assert (spec.answers and spec.recalls) or spec.unknown
    names = ("recall_order_after_cleanup", "MoveCube", "BinFill")
    rates = [SpecFinder().find(name, "").chance_rate for name in names]
    assert rates == [1 / 6, 1 / 3, None]


@pytest.mark.parametrize(("video", "swaps"), [(114, 1), (168, 2), (216, 3)])
def test_each_pick_needs_the_cubes_and_every_swap_that_fits_the_video(video, swaps):
    texts, starts = ["static", PICK, "put down the container", PICK, DONE], [0, video, 276, 324, 400, 407]
    answers, cues = tables("VideoUnmaskSwap", texts, starts, video=video)
    expected = [(0, 32), (74, 104), (124, 154), (174, 204)][: swaps + 1]
    assert answers == {"container_1": [video, 7], "container_2": [324, 7]}
    assert cues == {video: expected, 324: expected}


@pytest.mark.parametrize(
    ("scene", "count"), [({"difficulty": "hard"}, 3), ({"difficulty": "easy"}, 2), ({}, 2)]
)
def test_only_a_hard_episode_is_sure_to_have_a_second_swap(scene, count):
    texts = ["press the first button", "press the second button", PICK]
    assert len(tables("ButtonUnmaskSwap", texts, [0, 118, 214, 311], **scene)[1][214]) == count


def test_a_cue_ends_where_its_use_starts():
    texts = ["press the button", "pick up the first highlighted cube, which is blue"]
    texts += ["place the cube onto the table", "pick up the second highlighted cube, which is red"]
    assert tables("PickHighlight", texts, [0, 95, 211, 261, 328])[1] == {95: [(10, 95)], 261: [(10, 101)]}


@pytest.mark.parametrize("period", [60, 80, 120])
@pytest.mark.parametrize(("word", "count"), [("second", 2), ("third", 3), ("fourth", 4), ("fifth", 5)])
def test_each_earlier_pass_of_the_cube_is_a_cue(period, word, count):
    stop = int(period * (count - 0.5))
    texts = ["move to the top of the button to prepare", "remain static"]
    texts += ["press the button to stop the cube on the target", DONE]
    goal = f"press the button to stop the cube just as it reaches the target for the {word} time"
    answers, cues = tables("StopCube", texts, [0, 53, stop - 28, stop - 1, stop + 33], instruction=goal)
    assert answers == {"passes": count}
    middles = [sum(cue) / 2 for cue in cues[stop - 28]]
    assert middles == pytest.approx([period * (each + 0.5) for each in range(count - 1)], abs=2)


def test_each_earlier_red_target_is_a_cue():
    swing = [f"move to the top of the {side}-side target for the first time" for side in ("right", "left")]
    texts = ["pick up the red cube", *swing, *swing, "put the red cube on the table"]
    answers, cues = tables("SwingXtimes", texts, [0, 111, 134, 172, 210, 248, 284])
    assert answers == {"swings": 2}
    assert cues == {172: [(129, 164)], 248: [(129, 164), (167, 202), (205, 240)]}


def test_the_swaps_of_a_repick_start_before_their_segments():
    texts = ["pick up the cube", "drop the cube on the table", *["static"] * 3]
    texts += ["pick up the correct cube for the first time", "put it down", "press the button to finish"]
    answers, cues = tables("VideoRepick", texts, [0, 105, 159, 210, 264, 318, 422, 472, 536], video=318)
    assert answers == {"cube": [318, 7], "repetitions": 1}
    assert cues == {318: [(72, 159), (202, 230), (256, 284)], 472: [(414, 432)]}  # they move from 197 to 297


@pytest.mark.parametrize(
    ("name", "word", "difficulty", "expected"),
    [
        ("VideoPlaceButton", "right before the button", "easy", [(18, 36)]),
        ("VideoPlaceButton", "right after the button", "hard", [(18, 36), (45, 58), (75, 100)]),
        ("VideoPlaceOrder", "on the first target", "easy", [(18, 36)]),
        ("VideoPlaceOrder", "on the second target", "hard", [(18, 36), (45, 58), (75, 100)]),
    ],
)
def test_the_instruction_says_which_drops_matter(name, word, difficulty, expected):
    texts = [*CARRY, "press the button", *CARRY, *PLACE_END]
    found = tables(name, texts, video=90, instruction=word, difficulty=difficulty)
    assert found == ({"target": [100, 7]}, {100: expected})


@pytest.mark.parametrize(
    ("manner", "texts"),
    [
        ("hook", ["Pick up the peg", "Hook the cube to the target with the peg"]),
        ("push", ["Close the gripper and push the cube to the target"]),
        ("place", ["Pick up the cube", "place the cube onto the target"]),
    ],
)
def test_each_manner_of_moving_the_cube(manner, texts):
    count = len(texts)
    found = tables("MoveCube", [*texts, "static", *texts, DONE], video=10 * count + 10)
    assert found == ({"manner": manner}, {10 * count + 10: [(3 * count + 3, 10 * count + 10)]})


@pytest.mark.parametrize(
    ("name", "texts", "video", "answers", "cues"),
    [
        (
            "BinFill",
            ["pick up the first red cube", "put it into the bin"] * 2 + ["press the button", DONE],
            0,
            {"cubes": 2},
            {20: [(10, 15)], 40: [(10, 15), (30, 35)]},
        ),
        (
            "PickXtimes",
            ["pick up the red cube for the first time", "place the red cube onto the target"] * 2
            + ["press the button to stop"],
            0,
            {"repetitions": 2},
            {20: [(10, 14)], 40: [(10, 14), (30, 34)]},
        ),
        (
            "InsertPeg",
            ["Pick up the peg by grasping the far end", "Insert the peg from the right side"] * 2,
            20,
            {"peg": [20, 7], "end": "far", "side": "right"},
            {20: [(6, 20), (6, 20)], 30: [(15, 20)]},
        ),
        (
            "PatternLock",
            ["move left", "move left", "move forward-right"] * 2 + [DONE],
            30,
            {"moves": ["left", "left", "forward-right"]},
            {30: [(4, 15)], 40: [(14, 25)], 50: [(24, 30)]},
        ),
        (
            "RouteStick",
            [AROUND.format("left", "clockwise"), AROUND.format("right", "counterclockwise")] * 2,
            20,
            {"moves": ["left clockwise", "right counterclockwise"]},
            {20: [(5, 13)], 30: [(15, 20)]},
        ),
        ("ButtonUnmask", ["press the button", DONE], 0, {}, {}),
    ],
)
def test_robommes_other_tasks(name, texts, video, answers, cues):
    assert tables(name, texts, video=video) == (answers, cues)


TRAY = "Use left arm to pick up the {} block and move it to the {} tray."
OPEN = "Open the {} cover to uncover the blocks in the order of red, green, and blue."
BATTERY = "Pick up the {} battery and place it into the battery slot in the negative direction."
RMBENCH = {
    "observe_and_pickup": ([("Wait for wall appear.", 1), ("Pick up the target object.", 3)], {}, [2]),
    "put_back_block": (
        [
            ("Pick up the block and move it to the center position.", 3),
            ("Press the button.", 4),
            ("Move the block back to the front mat.", 3),
        ],
        {"mat": "front"},
        [9],
    ),
    "rearrange_blocks": (
        [
            ("Pick up the left block and move it to the left empty mat.", 3),
            ("Press button.", 4),
            ("Pick up the right block and move it between the two mats.", 4),
        ],
        {"block": "right"},
        [8],
    ),
    "swap_blocks": (
        [
            (TRAY.format("left", "right"), 3),
            (TRAY.format("right", "right"), 1),
            (TRAY.format("left", "left"), 4),
            (TRAY.format("right", "middle"), 4),
            ("Press the button.", 2),
        ],
        {"trays": ["right", "left", "middle"]},
        [4, 8, 12],
    ),
    "swap_T": (
        [
            ("Pick up both T-blocks with dual arms.", 2),
            ("Move dual arms to original position.", 1),
            ("Use the left arm to place the red T-block into the initial pose of the blue T-block.", 2),
            ("Use the right arm to place the blue T-block into the initial pose of the red T-block.", 2),
        ],
        {},
        [3, 5],
    ),
    "battery_try": (
        [
            ("Use dual arm to pick up the batteries and place them.", 6),
            (BATTERY.format("left"), 4),
            (BATTERY.format("right"), 4),
        ],
        {"retries": 2},
        [10],
    ),
    "blocks_ranking_try": (
        [
            ("Press the button.", 3),
            ("Swap the middle block and the right block.", 12),
            ("Press the button.", 3),
            ("Swap the left block and the right block.", 12),
            ("Press the button.", 3),
        ],
        {"swaps": 2},
        [18],
    ),
    "cover_blocks": (
        [
            *((f"Cover the {side} block with the {side} cover.", 4) for side in ("left", "middle", "right")),
            (OPEN.format("middle"), 5),
            (OPEN.format("left"), 4),
            (OPEN.format("right"), 5),
        ],
        {"covers": ["middle", "left", "right"]},
        [12, 17],
    ),
    "press_button": (
        [
            ("Press the left button one time.", 6),
            ("Press the middle button one time.", 3),
            ("Press the confirm button.", 3),
        ],
        {"left_presses": 2, "middle_presses": 1},
        [3, 6, 9],
    ),
    "place_block_mat": (
        [
            ("Pick up the left block and move it onto the green mat.", 4),
            ("Pick up the block on the green mat and put it back to the original mat.", 4),
        ]
        * 3,
        {},
        [6, 14, 22],
    ),
}


@pytest.mark.parametrize("name", RMBENCH)
def test_rmbenchs_answers_and_the_segments_that_need_memory(name):
    runs, answers, uses = RMBENCH[name]
    found, cues = tables(name, [text for text, count in runs for _ in range(count)])
    assert (found, [start / 10 for start in cues]) == (answers, uses)


def test_robodojos_tasks_have_spans_and_no_answers():
    covers = [f"Cover the {side} block with the {side} cover." for side in ("left", "middle", "right")]
    covers += [f"Open the cover hiding the {color} block." for color in ("red", "green", "blue")]
    starts = [0, *accumulate([74, 81, 122, 77, 85, 117])]
    assert tables("cover_blocks", covers, starts, benchmark="RoboDojo") == (
        {},
        {277: [(0, 37)], 354: [(0, 37)]},
    )
    sorting = ["Observe the opposite robotic arm place the 1st object into the basket."] * 2
    sorting += ["Pick up and place the 1st object into the basket in the same order as observed."] * 2
    assert tables("imitate_sorting_sequence", sorting) == ({}, {20: [(3, 10)], 30: [(13, 20)]})
    press = "Use left arm to press the {} red button the required number of times."
    confirm = "Use right arm to press the right blue confirm button once to confirm."
    found = tables("press_by_number", [press.format("left"), confirm, press.format("middle"), confirm])
    assert found == ({}, {10: [(0, 10)], 20: [(10, 20)], 30: [(20, 30)]})
