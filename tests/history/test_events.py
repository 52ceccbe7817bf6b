"""`Events`, `Pinned` and `Combined`: worked examples, seeded properties, and the same steps everywhere."""

import json
import pickle
from contextlib import contextmanager
from fractions import Fraction

import numpy as np
import pytest

from robomme_data import (
    Anchored,
    Combined,
    EpisodeData,
    Events,
    FrameSamp,
    HistoryBuffer,
    Keyframes,
    Moment,
    Pinned,
    Reader,
    Recent,
    Recurrent,
    Sampler,
    TokenDrop,
    UsageError,
    embed,
    load_analysis,
    load_windows,
)
from robomme_data.auditing.viewing.episode import ShownEpisode
from robomme_data.auditing.viewing.history import trace_history
from robomme_data.history.spelling import parse_sampler
from tests.fixtures.recording import Recording
from tests.running import convert, run_python

CLOCK = Fraction(15)
ALL_THREE = Combined(Pinned([0, 9]), Events(2), Recent(frames=3, stride=4))


def make_moment(states, step, demo_length=0, robot_type="panda", state_names=("finger",)):
    states = np.array(states, np.float32).reshape(len(states), -1)
    start = min(demo_length, step)
    return Moment(
        step, CLOCK, start, states=states[: step + 1], robot_type=robot_type, state_names=state_names
    )


def list_events(states, **options):
    steps = Events(50).steps(make_moment(states, len(states) - 1, **options))
    return steps[steps >= 0].tolist()


def list_reversals(positions, min_change):
    """The rule of `Events`, written as a loop over steps."""
    events = []
    direction = 0
    low = high = positions[0]
    for step, position in enumerate(positions):
        low, high = min(low, position), max(high, position)
        has_opened = direction <= 0 and position - low > min_change
        has_closed = direction >= 0 and high - position > min_change
        if has_opened or has_closed:
            events.append(step)
            direction = 1 if has_opened else -1
            low = high = position
    return events


@pytest.mark.parametrize(
    ("millimetres", "expected"),
    [
        ([40], []),
        ([0, 0, 0], []),
        ([40, 40, 36, 30, 20, 10, 0, 0, 5, 10, 30, 40], [3, 9]),  # Each movement takes several steps.
        ([40, 25, 18, 18, 19, 17, 18, 30, 40], [1, 7]),  # The gripper stops on an object.
        ([40, 25, 25, 25, 10, 0], [1]),  # It pauses while it closes.
        ([40, 34, 40, 33, 39, 34], []),  # It jitters.
        ([40, 31, 33, 31, 33, 31], [1]),  # It jitters around the position of its event.
        ([0, 0, 40], [2]),  # It starts closed.
        ([20, 25, 16], [2]),  # It starts half open.
    ],
)
def test_one_event_for_each_opening_or_closing(millimetres, expected):
    assert list_events(np.array(millimetres) / 1000) == expected


def test_each_gripper_has_its_events_and_a_joint_has_none():
    states = [[0, 1, 1], [9, 0, 1], [0, 0, 0.97], [9, 0, 0], [0, 1, 1]]
    names = ("left_joint_0", "left_gripper", "right_gripper")
    assert list_events(states, robot_type="dual_arm", state_names=names) == [1, 3, 4]


def test_the_reset_after_a_video_demonstration_is_not_an_event():
    assert list_events([0.04, 0, 0, 0.04, 0.04, 0], demo_length=3) == [1, 5]


@pytest.mark.parametrize("seed", range(6))
def test_events_follow_the_rule_and_never_change(seed):
    random = np.random.default_rng(seed)
    # Whole numbers never lie exactly on the threshold of 20.5, so rounding cannot decide.
    positions = np.cumsum(random.integers(-15, 16, 150))
    expected = list_reversals(positions, 20.5)
    assert len(expected) > 4
    sampler = Events(4, grippers={"finger": 102.5})
    for step in range(len(positions)):
        so_far = [-1] * 4 + [event for event in expected if event <= step]
        assert sampler.steps(make_moment(positions, step)).tolist() == so_far[-4:]


@pytest.mark.parametrize("seed", range(8))
def test_combined_is_the_sorted_union_and_retains_all_that_it_picks_later(seed):
    random = np.random.default_rng(seed)
    size, stride, demo_length = random.integers(1, 6, 3)
    others = [
        Recent(frames=size, stride=stride),
        Anchored(Recent(frames=2)),
        Recurrent(stride, size),
        FrameSamp(3),
    ]
    parts = [Pinned(random.integers(0, 50, size)), Events(size), others[seed % 4]]
    combined = Combined(parts[0], Combined(*parts[1:]))
    fingers = random.choice([0, 0.04], 15).repeat(3)
    kept = np.empty(0, np.int64)
    for step in range(len(fingers)):
        now = make_moment(fingers, step, demo_length)
        union = sorted({picked for part in parts for picked in part.steps(now).tolist()} - {-1})
        padding = [-1] * (combined.slots(CLOCK) - len(union))
        assert combined.steps(now).tolist() == padding + union
        kept = np.append(kept, step)
        assert set(union) <= set(kept)  # This also shows that no step is in the future.
        if step >= demo_length:
            kept = kept[combined.retains(kept, now)]


def test_pinned_steps_appear_once_they_have_happened():
    pinned = Pinned(np.array([7, 0, 7, 3]))
    picks = [pinned.steps(Moment(step, CLOCK)).tolist() for step in (0, 6, 7)]
    assert picks == [[-1, -1, 0], [-1, 0, 3], [0, 3, 7]]


def test_combined_needs_what_its_samplers_need():
    assert (ALL_THREE.needs_state, ALL_THREE.oracle, ALL_THREE.span(CLOCK)) == (True, False, None)
    assert Combined(Recent(frames=3), Recent(frames=2, stride=9)).span(CLOCK) == 9
    with pytest.raises(UsageError, match=r"would match: Combined\(Pinned\(\[6\]\), Anchored"):
        HistoryBuffer(Combined(Pinned(6), Keyframes()), 15, action_fps=5)


@pytest.mark.parametrize(
    "text",
    [
        "Combined(Pinned([0]), Events(8), Recent(frames=16, stride=8))",
        "Anchored(inner=Combined(Combined(Pinned([3, 30]))))",
        "Events(2, grippers={'gripper.pos': 100, 7: 0.04})",
        "Events(2, grippers={'a': Fraction(1, 3)})",
    ],
)
def test_text_json_and_pickle_give_the_same_sampler(text):
    sampler = parse_sampler(text)
    assert repr(sampler) == text
    assert {sampler, Sampler.from_json(sampler.to_json()), pickle.loads(pickle.dumps(sampler))} == {sampler}
    assert b"robomme_data." not in pickle.dumps(sampler)


def test_the_json_is_stable():
    assert json.loads(Combined(Pinned(0), Events(8, {7: 0.04})).to_json()) == {
        "sampler": "Combined",
        "samplers": [
            {"sampler": "Pinned", "steps": [0]},
            {"sampler": "Events", "frames": 8, "grippers": [[7, 0.04]]},
        ],
    }


@pytest.mark.slow
def test_a_new_process_finds_the_classes_by_name():
    run_python(f"from robomme_data import Sampler; Sampler.from_json({ALL_THREE.to_json()!r})")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Combined, "takes samplers"),
        (lambda: Combined([Pinned(0)]), "one sampler of whole frames"),
        (lambda: Combined(TokenDrop()), "whole frames, not TokenDrop"),
        (lambda: Pinned([]), "at least one step"),
        (lambda: Pinned([-1]), "at least 0"),
        (lambda: Pinned("0"), "whole number"),
        (lambda: Events(0), "frames must be"),
        (lambda: Events(2, ["finger"]), "maps each gripper"),
        (lambda: Events(2, {"finger": 0}), "positive number"),
        (lambda: Events(2).steps(Moment(0, CLOCK)), "reads states"),
        (lambda: Events(2, {1: 1}).steps(make_moment([0], 0)), "outside the state"),
        (lambda: list_events([0, np.nan]), "NaN"),
    ],
)
def test_wrong_arguments_are_explained(make, message):
    with pytest.raises(UsageError, match=message):
        make()


def test_a_buffer_made_by_hand_needs_the_index_and_forgets_old_steps():
    with pytest.raises(UsageError, match=r"grippers=\{7: 0.04\}"):
        HistoryBuffer(Events(2), CLOCK).push({"observation.state": [0, 0]})
    buffer = HistoryBuffer(Combined(Pinned([1]), Events(2, grippers={1: 1})), CLOCK)
    for step in range(45):
        buffer.push({"observation.state": [step, step // 10 % 2]})
        if step == 35:
            buffer = pickle.loads(pickle.dumps(buffer))
    assert buffer.sample()["history.state"][:, 0].tolist() == [1, 30, 40]
    assert len(buffer) == 4


def assert_buffer_equals_loader(windows, episode, **options):
    buffer = HistoryBuffer.from_json(windows.buffer(**options).to_json())
    video, execution = windows.recorded_steps(episode)
    for step in (*video, *execution):
        buffer.push(windows.observation(episode, step), is_video_demo=step in video)
        if step in execution:
            stored = windows.at(episode, step)
            for key, value in buffer.sample().items():
                assert np.asarray(value).tobytes() == np.asarray(stored[key]).tobytes(), (key, step)


def test_each_of_two_mixed_robots_has_its_own_grippers(recall, robomme):
    options = {"pad_to": 16, "index_only": True}
    mixed = load_windows([robomme.out, recall.out], Events(9), **options)

    fingers = robomme.episodes[1].values(2, 2)[:, 0]
    demo_events = list_reversals(fingers[:4], 0.008)
    expected = demo_events + [4 + step for step in list_reversals(fingers[4:], 0.008)]
    assert mixed.history_steps(1, 39).tolist() == [-1] * (9 - len(expected)) + expected

    left, right = (recall.episodes[3].gripper(side)[:150, 0] for side in ("left", "right"))
    expected = sorted({*list_reversals(left, 0.2), *list_reversals(right, 0.2)})
    assert mixed.history_steps(6, 149).tolist() == [-1] * (9 - len(expected)) + expected

    assert_buffer_equals_loader(mixed, 1, dataset=0)
    assert_buffer_equals_loader(mixed, 6, dataset=1)
    with pytest.raises(UsageError, match="give each gripper by its name"):
        load_windows([robomme.out, recall.out], Events(9, {7: 0.04}), **options)


def test_the_buffer_equals_the_loader_with_resized_frames(robomme):
    assert_buffer_equals_loader(load_windows(robomme.out, ALL_THREE, image_size=16), 1)


class PercentGripper(Reader):
    suffixes = (".txt",)

    def episodes(self, files):
        return [0]

    @contextmanager
    def open(self, files, number):
        state = np.array([[0, 100], [0, 98], [0, 100], [0, 40], [0, 41], [0, 100]], np.float32)
        cameras = {"front": lambda step: Recording().frame("front", step)}
        yield EpisodeData(
            fps=10, state=state, action=state + 1, cameras=cameras, state_names=["elbow", "gripper"]
        )


def test_another_robot_must_give_its_stroke(tmp_path, out):
    (tmp_path / "task").mkdir()
    (tmp_path / "task/episode.txt").write_text("0")
    convert(tmp_path / "task", out, reader=PercentGripper(), to="arrow")
    with pytest.raises(UsageError, match=r"Its state has elbow, gripper.*grippers=\{'gripper'"):
        load_windows(out, Anchored(Combined(Events(3))))
    with pytest.raises(UsageError, match="'griper' is not in the state"):
        load_windows(out, Events(3, {"griper": 100, "elbow": 1}))
    assert load_windows(out, Events(3, {"gripper": 100})).history_steps(0, 5).tolist() == [-1, 3, 5]


@pytest.mark.slow
def test_the_buffer_equals_the_loader_with_features(robomme, out):
    convert(robomme.source, out, to="arrow")
    embed(out, encoder="resize", image_size=8, name="small")
    assert_buffer_equals_loader(load_windows(out, ALL_THREE, features="small"), 1)


def test_a_lower_action_rate_needs_steps_that_a_rollout_observes(recall, robomme):
    def make_buffer(folder, history):
        return load_windows(folder, history, clock=15, action_fps=5, index_only=True).buffer()

    make_buffer(recall.out, Combined(Pinned([0, 9]), Recent(frames=2, stride=3)))
    make_buffer(robomme.out, Pinned([0]))
    with pytest.raises(UsageError, match=r"Pinned\(\[1000\]\) needs steps in between.*Pinned\(\[999\]\)"):
        make_buffer(recall.out, Pinned([1000]))
    # After a demonstration of 4 steps, a rollout observes steps 4, 7 and 10.
    with pytest.raises(UsageError, match=r"would match: Pinned\(\[0\]\)"):
        make_buffer(robomme.out, Pinned([0, 9]))
    with pytest.raises(UsageError, match=r"action_fps=5.*Events\(2\).*would match: Combined") as refusal:
        make_buffer(recall.out, ALL_THREE)
    make_buffer(recall.out, parse_sampler(str(refusal.value).partition("would match: ")[2]))


def test_the_viewer_shows_the_steps_of_the_loader(robomme):
    windows = load_windows(robomme.out, ALL_THREE, index_only=True)
    shown = trace_history(ALL_THREE, ShownEpisode(robomme.out, 1), windows.clock, None).windows
    _, execution = windows.recorded_steps(1)
    for step in execution:
        steps = windows.history_steps(1, step)
        assert shown[step].steps.tolist() == steps[steps >= 0].tolist()


def test_coverage_counts_the_steps_of_the_loader(recall):
    analysis = load_analysis(recall.out)
    history = Combined(Pinned([1]), Events(9, grippers={"left_gripper": 0.05}))
    windows = load_windows(recall.out, history, index_only=True)
    expected = []
    for episode, row in analysis.episodes.iterrows():
        steps = windows.history_steps(episode, row.recall_start)
        expected.append(np.count_nonzero((steps >= row.cue_start) & (steps < row.cue_stop)))
    assert max(expected) > 1
    assert analysis.coverage(history)["cue_frames_at_recall"].tolist() == expected

    assert analysis.smallest_cover(history) == Combined(Pinned([1]), Events(1, {"left_gripper": 0.05}))
    with pytest.raises(UsageError, match="varies one size"):
        analysis.smallest_cover(ALL_THREE)
