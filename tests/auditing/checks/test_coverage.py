from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import pytest

from robomme_data import (
    Anchored,
    DataError,
    FrameSamp,
    Keyframes,
    Recent,
    Recurrent,
    Sampler,
    SubtaskAnchored,
    UsageError,
    load_analysis,
    load_windows,
)
from tests.auditing.generator import converted, fair_episodes
from tests.fixtures.collections import edit_json
from tests.running import convert, run_python

CLOCKS = ("declared", "sim", "video")


@pytest.mark.slow
def test_the_cards_table_of_seconds(full_length):
    table = full_length.timeline()
    ranges = {name: [round(table[name].min()), round(table[name].max())] for name in table}
    assert [ranges[f"length_seconds_{clock}"] for clock in CLOCKS] == [[193, 196], [174, 177], [97, 98]]
    assert [ranges[f"gap_seconds_{clock}"] for clock in CLOCKS] == [[156, 159], [141, 143], [78, 79]]
    assert (ranges["length_frames"], ranges["gap_frames"]) == ([2899, 2942], [2345, 2378])


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [15, 20, 60])
@pytest.mark.parametrize("clock", CLOCKS)
def test_the_cards_windows_miss_the_cue(full_length, seconds, clock):
    table = full_length.coverage(Recent(seconds=seconds), clock=clock)
    assert table["cue_frames_at_recall"].tolist() == table["recall_share"].tolist() == [0, 0]
    assert not table["frame_0_only"].any()


@pytest.mark.slow
def test_at_50_hz_the_long_window_holds_it(full_length):
    table = full_length.coverage(Recent(seconds=60), clock=50)
    assert (table["cue_frames_at_recall"].tolist(), table["recall_share"].tolist()) == ([66, 66], [1, 1])


@pytest.mark.slow
def test_even_sampling_rests_on_frame_0(full_length, late_cue):
    table = full_length.coverage(FrameSamp(32), clock=30)
    assert table["cue_frames_at_recall"].tolist() == [1, 1]
    assert table["frame_0_only"].all()
    assert not late_cue.coverage(FrameSamp(32))["frame_0_only"].any()
    assert not late_cue.coverage(Anchored(Recent(seconds=15, fps=2)))["recall_share"].any()


@pytest.mark.parametrize(
    "history",
    [
        Recent(seconds=170, fps=0.1),
        FrameSamp(26),
        Recurrent(50, 52),
        Keyframes(6),
        SubtaskAnchored(),
    ],
    ids=repr,
)
def test_coverage_is_what_the_loader_serves(late_cue, history):
    windows = load_windows(late_cue.policy_folder, history, labels=late_cue, index_only=True)
    episode = late_cue.episodes.iloc[1]
    cue = set(range(episode.cue_start, episode.cue_stop))
    held = [
        len(cue & set(windows.at(1, step)["history.steps"].tolist()))
        for step in range(episode.recall_start, episode.length)
    ]
    (row,) = late_cue.coverage(history, episodes=[1]).itertuples()
    assert (row.episode_index, row.cue_frames_at_recall) == (1, held[0])
    assert row.recall_share == np.mean(np.array(held) > 0)
    assert row.cue_frames_by_subtask == [held[0], held[166], held[332]]


@pytest.mark.slow
def test_an_action_chunk_moves_the_first_recall_step_forward(full_length):
    window = Recent(frames=2346)  # one step short in episode 0
    held = [full_length.coverage(window, action_horizon=n)["cue_frames_at_recall"][0] for n in (1, 2, 16)]
    assert held == [0, 1, 15]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("history", "throughout", "smallest", "one_less"),
    [
        (Recent(frames=1), False, Recent(frames=2380), Recent(frames=2379)),
        (Recent(seconds=5, fps=2), True, Recent(seconds=192.5, fps=2), Recent(seconds=192, fps=2)),
        (Recent(seconds=8, frames=4), True, Recent(seconds=194, frames=97), Recent(seconds=192, frames=96)),
        (FrameSamp(), False, FrameSamp(24), FrameSamp(23)),
        (FrameSamp(), True, FrameSamp(29), FrameSamp(28)),
        (Keyframes(), False, Keyframes(4), Keyframes(3)),
    ],
    ids=repr,
)
def test_the_smallest_cover_covers_and_one_less_does_not(late_cue, history, throughout, smallest, one_less):
    def covers(sampler):
        table = late_cue.coverage(sampler)
        return (table["recall_share"] == 1).all() if throughout else table["cue_frames_at_recall"].all()

    assert late_cue.smallest_cover(history, throughout=throughout) == smallest
    assert covers(smallest)
    assert not covers(one_less)


@pytest.mark.slow
def test_no_size_covers_where_the_spacing_can_step_over_the_cue(full_length):
    assert full_length.smallest_cover(Recurrent(stride=100)) is None
    assert full_length.smallest_cover(FrameSamp()) == FrameSamp(1)


@pytest.mark.slow
def test_a_sampler_of_your_own_is_held_to_the_protocol(card):
    @dataclass(frozen=True)
    class Peeking(Sampler):
        def slots(self, clock: Fraction) -> int:
            return 1

        def steps(self, now):
            return np.array([now.step + 1])

    with pytest.raises(UsageError, match="picked steps"):
        card.coverage(Peeking())
    with pytest.raises(UsageError, match="no `frames` or `tokens`"):
        card.smallest_cover(Peeking())


@pytest.mark.slow
def test_a_sampler_that_reads_the_state_is_measured_on_each_episodes_own(card):
    @dataclass(frozen=True)
    class HighestJoint(Sampler):
        needs_state = True

        def slots(self, clock):
            return 1

        def steps(self, now):
            return now.states[:, :1].argmax(axis=0)

    windows = load_windows(card.policy_folder, index_only=True)
    expected = [
        int(np.argmax([windows.at(episode, step)["observation.state"][0] for step in range(start + 1)]) < 2)
        for episode, start in card.episodes["recall_start"][:10].items()
    ]
    assert set(expected) == {0, 1}
    assert card.coverage(HighestJoint(), episodes=range(10))["cue_frames_at_recall"].tolist() == expected
    (held,) = card.plot_timeline(HighestJoint(), episode=expected.index(0)).axes[0].texts
    assert held.get_text() == "misses the cue"


@pytest.mark.slow
def test_an_episode_without_a_cue_keeps_an_empty_row(tmp_path):
    converted(tmp_path, [replace(each, gap=0) for each in fair_episodes(0, 3)])
    edit_json(tmp_path / "source/language_annotation.json", lambda segments: segments.pop("episode_1"))
    convert(tmp_path / "source", tmp_path / "out", to="arrow", overwrite=True)
    analysis = load_analysis(tmp_path / "out")
    assert analysis.coverage(FrameSamp(2))["recall_share"].isna().tolist() == [False, True, False]
    assert analysis.timeline()["gap_frames"].isna().tolist() == [False, True, False]


def test_a_task_whose_texts_fit_no_recall_has_lengths_and_no_coverage(robomme):
    analysis = load_analysis(robomme.out)
    assert analysis.timeline()["length_seconds_declared"][1] == analysis.episodes["length"][1] / 20
    with pytest.raises(
        DataError, match="no episode has the cue and the recall steps that its spec describes"
    ):
        analysis.coverage(FrameSamp())


@pytest.mark.slow
def test_convert_and_training_load_no_library_that_only_the_audit_needs(recall):
    run_python(
        "import sys, robomme_data.auditing.checks.tiles\n"
        "assert not {'pandas', 'scipy'} & set(sys.modules)\n"
        f"assert robomme_data.load_analysis({str(recall.out)!r}).episode_labels(0).at(0)\n"
        "assert not {'scipy', 'matplotlib'} & set(sys.modules)"
    )
