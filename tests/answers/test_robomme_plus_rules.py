"""RoboMME-Plus's specs, applied to the subgoal texts and the timings of its tasks' code."""

from itertools import accumulate

import pytest

from tests.answers.test_built_in_rules import tables

PUT_DOWN = ("put down the container", 30)
PICKS = [
    ("pick up the first container that hides a red cube", 70),
    PUT_DOWN,
    ("pick up the container that hides the green cube", 70),
]
PICK, DROP = ("pick up the cube", 50), ("drop the cube onto target", 50)
PRESS = ("press the button", 50)
ENDING = [
    PICK,
    ("put the cube back to its original position", 50),
    ("wait for final target swaps", 100),
    ("return arm home", 50),
]
PLACING = [PICK, ("place the cube onto the correct target", 50)]


def apply(name, video=(), execution=(), **options):
    """Return the answers, and the cues of each decision. Both stages are lists of a text and its steps."""
    texts, lengths = zip(*video, *execution, strict=True)
    video_steps = sum(steps for _, steps in video)
    starts = [0, *accumulate(lengths)]
    return tables(name, texts, starts, video=video_steps, benchmark="RoboMME-Plus", **options)


@pytest.mark.parametrize("batches", [3, 4, 5])
def test_video_unmask_needs_each_batch_of_cubes(batches):
    start = 12 + 44 * batches
    answers, cues = apply("VideoUnmask", [("static", start)], PICKS)
    expected = [(13 + 44 * batch, 44 + 44 * batch) for batch in range(batches)]
    assert cues == {start: expected, start + 100: expected}
    assert answers == {"container_1": [start, 7], "container_2": [start + 100, 7]}


@pytest.mark.parametrize("batches", [2, 3])
def test_button_unmask_has_as_many_batches_as_fit_before_the_first_pick(batches):
    waiting = [("press the button", 60), ("remain static", 44 * batches - 48)]
    _, cues = apply("ButtonUnmask", execution=waiting + PICKS)
    assert list(cues.values()) == [[(13, 44), (57, 88), (101, 132)][:batches]] * 2


def test_moving_containers_need_a_frame_in_each_second():
    _, cues = apply("VideoUnmaskSwap", [("static", 756)], PICKS)
    motion = [(start, start + 20) for start in range(36, 756, 20)]
    assert cues[756] == [(1, 36), *motion]
    assert cues[856] == [(1, 36), *motion, (756, 776), (776, 796), (796, 816)]


@pytest.mark.parametrize(("is_endless", "last_cue"), [(False, (100, 120)), (True, (210, 230))])
def test_the_containers_may_move_during_the_picks(is_endless, last_cue):
    presses = [("press the first button", 60), ("press the second button", 70)]
    _, cues = apply("ButtonUnmaskSwap", execution=presses + PICKS, continuous_motion=is_endless)
    assert ((1, 10) in cues[130], cues[130][-1], cues[230][-1]) == (True, (100, 120), last_cue)


def test_bin_fill_makes_one_decision_while_the_next_cube_on_the_belt_changes():
    put = ("put it into the bin", 10)
    picks = [("pick up the first blue cube", 10), ("pick up the second red cube", 10)]
    answers, cues = apply("BinFill", execution=[("pick up the first red cube", 10), put, *picks, put, PRESS])
    assert (answers, cues) == ({"cubes": 2}, {20: [(12, 19)], 50: [(12, 19), (42, 49)]})


def test_pick_xtimes_and_stop_cube_read_their_counts_from_the_instruction():
    goal = "pick up the red cube and place it on the target, repeating this pick-and-place action six times"
    cycle = [("pick up the red cube for the first time", 10), ("place the red cube onto the target", 10)]
    assert apply("PickXtimes", execution=[*cycle, ("press the button to stop", 5)], instruction=goal) == (
        {"repetitions": 6},
        {20: [(11, 16)]},
    )
    goal = "press the button to stop the cube just as it reaches the target for the tenth time"
    assert apply("StopCube", execution=[("remain static", 500)], instruction=goal) == ({"passes": 10}, {})


@pytest.mark.parametrize("sides", [("right", "left"), ("left", "right")])
def test_a_swing_may_start_on_either_side(sides):
    goal = f"repeating this {sides[0]}-to-{sides[1]} swing motion three times, then put down the cube"
    moves = [
        (f"move to the top of the {side}-side target for the {nth} time", 50)
        for nth in ("first", "second", "third")
        for side in sides
    ]
    answers, cues = apply("SwingXtimes", [], [*moves, ("put the red cube on the table", 9)], instruction=goal)
    assert (answers, cues) == ({"swings": 3}, {200: [(101, 120)], 300: [(101, 120), (201, 220)]})


@pytest.mark.parametrize(("difficulty", "stop"), [("easy", 55), ("medium", 40), ("hard", 26)])
def test_a_highlight_lasts_at_least_as_long_as_the_difficulty_says(difficulty, stop):
    first, second = ((f"pick up the {nth} highlighted cube", 50) for nth in ("first", "second"))
    execution = [("press the button", 80), first, ("place the cube onto the table", 20), second]
    _, cues = apply("PickHighlight", execution=execution, difficulty=difficulty)
    assert cues == {80: [(11, stop)], 150: [(11, stop), (130, 140)]}


def test_video_repick_needs_the_grasp_and_all_of_the_motion():
    video = [
        ("pick up the object", 60),
        ("drop the object on the table", 40),
        ("move to the top of the table center", 50),
        ("static", 721),
    ]
    pick = ("pick up the correct object for the first time", 50)
    answers, cues = apply(
        "VideoRepick", video, [pick, ("put it down", 20), ("press the button to finish", 9)]
    )
    assert answers == {"object": [871, 7]}
    assert cues == {
        871: [(45, 90), *((start, start + 20) for start in range(150, 870, 20))],
        941: [(921, 931)],
    }


@pytest.mark.parametrize(
    ("when", "difficulty", "drop"),
    [("before", "hard", []), ("after", "medium", [(235, 285)]), ("after", "hard", [(335, 385)])],
)
def test_video_place_button_needs_the_press_the_drop_and_the_last_swaps(when, difficulty, drop):
    video = [PICK, DROP, PRESS, PICK, DROP, PICK, DROP, *ENDING]
    _, cues = apply("VideoPlaceButton", video, PLACING, instruction=when, difficulty=difficulty)
    assert cues == {650: [(115, 145), *drop, (478, 502), (518, 542)]}


@pytest.mark.parametrize(
    ("nth", "difficulty", "drops"), [("second", "easy", 2), ("fifth", "medium", 5), ("first", "hard", 10)]
)
def test_video_place_order_needs_the_drops_up_to_the_named_one(nth, difficulty, drops):
    video = [*[PICK, DROP] * 10, *ENDING]
    _, cues = apply("VideoPlaceOrder", video, PLACING, instruction=f"the {nth} target", difficulty=difficulty)
    assert cues[1300][:-2] == [(85 + 100 * drop, 135 + 100 * drop) for drop in range(drops)]


def test_insert_peg_has_three_answers():
    pick = ("Pick up the peg by grasping the far end", 50)
    video = [pick, ("Insert the peg from the left side of the box", 100)]
    answers, cues = apply("InsertPeg", video, [pick, ("Insert the peg from the left side", 100)])
    assert answers == {"peg": [150, 7], "end": "far", "side": "left"}
    assert cues == {150: [(30, 150), (30, 150)], 200: [(100, 150)]}


def test_each_move_of_a_stick_needs_the_same_move_of_the_video():
    grid = "on the 5\N{MULTIPLICATION SIGN}5 grid"
    moves = [(f"move to grid (2, 3) {grid}", 20), (f"move from grid (2, 3) to grid (5, 1) {grid}", 20)]
    assert apply("PatternLock", moves, moves) == ({"nodes": ["2 3", "5 1"]}, {40: [(17, 30)], 60: [(37, 40)]})
    curve = ("move to the nearest left target by circling around the board counterclockwise", 20)
    moves = [("move to the starting target", 20), curve]
    answers, cues = apply("RouteStick", moves, moves)
    assert (answers, cues) == ({"moves": ["left counterclockwise"]}, {40: [(12, 26)], 60: [(32, 40)]})
