"""LeRobot datasets whose metadata is stale or unusual: the rows and their timestamps decide."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robomme_data import DataError, UsageError, inspect, load_analysis, load_windows, verify
from robomme_data.sources.lerobot.frame_finder import FrameFinder
from tests.fixtures.collections import edit_json
from tests.fixtures.lerobot import Take, read_listing, takes, write_frames, write_lerobot, write_listing
from tests.running import convert, manifest, numbers, run_command, shard
from tests.sources.lerobot_edits import FROM, TO, TOP, VIDEO_FILE
from tests.sources.test_lerobot_faults import DATA, column, entry, steps_shown
from tests.sources.test_robomme import WORDINGS, stored_wordings


def write_drawer(tmp_path, episodes=None, **options):
    return write_lerobot(tmp_path / "drawer", episodes, cameras={TOP: "cam_head"}, **options)


def keep_rows(root, is_kept):
    for path in root.glob("data/*/*.parquet"):
        table = pq.read_table(path)
        pq.write_table(table.filter([is_kept(step) for step in table["frame_index"].to_pylist()]), path)


def edit_lines(path, change):
    path.write_text("\n".join(change(path.read_text().splitlines())))


def assert_all_is_converted(source, out):
    convert(source, out, to="arrow")
    assert [steps_shown(out, number) for number in range(3)] == [
        [(number, step) for step in range(9 + number)] for number in range(3)
    ]
    assert np.array_equal(numbers(shard(out / "drawer", 2), "action"), takes()[2].vectors(3, 2))


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize("kept", [[3, 4, 5, 6, 7, 8], [0, 1, 5, 6], [0, 2, 4, 6, 8]], ids=str)
def test_a_row_gets_the_frame_at_its_timestamp(tmp_path, out, version, kept):
    source = write_drawer(tmp_path, version=version)
    keep_rows(source, kept.__contains__)
    convert(source, out, to="arrow")
    assert steps_shown(out, 1) == [(1, step) for step in kept]
    assert np.array_equal(numbers(shard(out / "drawer", 1), "action"), takes()[1].vectors(3, 2)[kept])
    with ThreadPoolExecutor(1) as executor:
        assert verify(out, source, executor=executor).problems == []


def test_a_video_may_be_faster_than_its_rows(tmp_path, out):
    source = write_drawer(tmp_path, takes(1))
    frames = [takes()[0].recording.frame("cam_head", step) for step in range(27)]
    write_frames(next(source.rglob("*.mp4")), frames, fps=30)
    convert(source, out, to="arrow")
    assert steps_shown(out, 0) == [(0, step) for step in range(0, 27, 3)]


def test_verify_finds_the_frames_that_a_faulty_reader_takes(tmp_path, out, monkeypatch):
    source = write_drawer(tmp_path, takes(1))
    keep_rows(source, lambda step: step >= 3)
    monkeypatch.setattr(FrameFinder, "find", lambda _, timestamps, fps: np.arange(len(timestamps)) / fps)
    convert(source, out, to="arrow")
    assert steps_shown(out, 0)[0] == (0, 0)
    with ThreadPoolExecutor(1) as executor:  # so that it has the faulty reader too
        (problem,) = verify(out, source, executor=executor).problems
    assert problem.cause.startswith("frame 0-5: the pixels differ")


def test_a_spoken_subtask_starts_at_its_time_in_trimmed_rows(tmp_path, out):
    spoken = [{"content": text, "style": "subtask", "timestamp": at} for text, at in (("a", 0.0), ("b", 0.5))]
    source = write_drawer(tmp_path, takes(1, columns={"language_persistent": [spoken] * 9}))
    keep_rows(source, lambda step: step >= 3)
    convert(source, out, to="arrow")
    assert list(load_analysis(out).segments.start) == [0, 2]


def move_ends(seconds):
    return lambda root: write_listing(root, [line | {TO: line[TO] + seconds} for line in read_listing(root)])


def split_an_episode(root):
    first, second = sorted(root.glob("data/*/*.parquet"))
    table = pa.concat_tables([pq.read_table(first), pq.read_table(second)])
    pq.write_table(table[:12], first)
    pq.write_table(table[12:], second)


def interleave_episodes(root):
    pq.write_table(pq.read_table(root / DATA).sort_by("frame_index"), root / DATA)


def shift_task_indices(root):
    pq.write_table(pa.table({"task_index": [7], "task": ["Open the drawer."]}), root / "meta/tasks.parquet")


STALE = {
    "inclusive end": move_ends(-0.1),
    "late ends": move_ends(0.2),
    "late end": entry(0, {TO: 1.2}),
    "no end": entry(0, {TO: None}),
    "length": entry(1, {"length": 9}),
    "data file": entry(2, {"data/file_index": 0}),
    "absent data file": entry(2, {"data/file_index": 9}),
    "number": entry(1, {"episode_index": 0}),
    "repeated line": lambda root: write_listing(root, [read_listing(root)[0], *read_listing(root)]),
    "frame index": column("frame_index", lambda values: values[::-1]),
    "task indices": shift_task_indices,
    "two tables": split_an_episode,
    "interleaved": interleave_episodes,
    "copied table": lambda root: shutil.copy(root / DATA, root / "data/chunk-000/file-007.parquet"),
}


@pytest.mark.slow
@pytest.mark.parametrize("change", STALE.values(), ids=STALE)
def test_stale_metadata_costs_no_row(tmp_path, out, change):
    source = write_drawer(tmp_path)
    change(source)
    assert_all_is_converted(source, out)


@pytest.mark.slow
@pytest.mark.parametrize("change", [split_an_episode, interleave_episodes])
def test_embedded_images_follow_their_rows(tmp_path, out, change):
    source = write_drawer(tmp_path, codec="PNG")
    change(source)
    write_listing(source, read_listing(source)[:2])
    assert_all_is_converted(source, out)


def test_rows_that_were_renumbered_alone_do_not_get_the_deleted_episodes_frames(tmp_path, out):
    source = write_drawer(tmp_path, [Take(0, 9), Take(1, 10), Take(2, 8)], per_file=3)
    rows = pq.read_table(source / DATA).to_pylist()
    kept = rows[:9] + [row | {"episode_index": 1} for row in rows[19:]]
    pq.write_table(pa.Table.from_pylist(kept), source / DATA)
    with pytest.raises(DataError, match=r"episode 1: has another length, .* may be another episode's"):
        convert(source, out, to="arrow")
    assert convert(source, out, to="arrow", skip_bad=True).datasets[0].rows == 9


def test_an_inclusive_end_is_read_beside_a_lost_line(tmp_path, out):
    source = write_drawer(tmp_path, per_file=3)
    move_ends(-0.1)(source)
    write_listing(source, read_listing(source)[::2])
    convert(source, out, to="arrow", skip_bad=True)
    assert [steps_shown(out, index)[-1] for index in range(2)] == [(0, 8), (2, 10)]


def test_a_frame_in_the_place_of_a_lost_line_is_refused(tmp_path, out):
    source = write_drawer(tmp_path, per_file=3)
    entry(0, {FROM: 0.1})(source)
    write_listing(source, read_listing(source)[::2])
    with pytest.raises(DataError, match=r"row 8 would get the frame at 0\.9 s, outside the episode's span"):
        convert(source, out, to="arrow", episodes="0")


@pytest.mark.slow
@pytest.mark.parametrize("again", [{}, {"length": 4}])
def test_a_repeated_line_counts_once(tmp_path, out, again):
    source = write_drawer(tmp_path, version="v2.1")
    edit_lines(
        source / "meta/episodes.jsonl", lambda lines: [*lines, json.dumps(json.loads(lines[1]) | again)]
    )
    assert_all_is_converted(source, out)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (['{"episode_index": 1, "ta'], "has a data file, but no readable line"),
        (['{"episode_index": null}'], "has a data file, but no readable line"),
        ([f'{{"episode_index": 1, "length": 10, "seed": {seed}}}' for seed in (4, 5)], "is listed twice"),
    ],
)
def test_a_bad_line_costs_its_episode_alone(tmp_path, out, second, cause):
    source = write_drawer(tmp_path, version="v2.1")
    edit_lines(source / "meta/episodes.jsonl", lambda lines: [lines[0], *second, lines[2]])
    with pytest.raises(DataError, match=rf"episodes\.jsonl: episode 1: {cause}"):
        convert(source, out, to="arrow")
    convert(source, out, to="arrow", skip_bad=True)
    assert list(load_analysis(out).episodes.source_episode) == [0, 2]


@pytest.mark.slow
@pytest.mark.parametrize("listed", ["Open the drawer.", "Pile up the cups."])
def test_the_rows_decide_the_task(tmp_path, out, listed):
    episodes = [Take(0, task="Stack the cups."), Take(1, task="Stack the cups."), Take(2, task="Wait.")]
    episodes[1].listed = {"tasks": [listed]}
    source = write_drawer(tmp_path, episodes, version="v2.1")
    convert(source, out, to="arrow", task="stack the cups")
    assert list(load_analysis(out / "stack_the_cups").episodes.source_episode) == [0, 1]
    with pytest.raises(UsageError, match="unknown --task"):
        convert(source, out, task=listed)


@pytest.mark.slow
@pytest.mark.parametrize(("stored", "seen", "unseen"), WORDINGS.values(), ids=WORDINGS)
def test_a_task_may_have_several_wordings(tmp_path, out, stored, seen, unseen):
    source = write_drawer(tmp_path, takes(1), version="v2.1")
    (source / "meta/tasks.jsonl").write_text(json.dumps({"task_index": 0, "task": stored}))
    convert(source, out, to="arrow", task="Lift it.")
    assert stored_wordings(out / "lift_it") == (seen, unseen)


@pytest.mark.slow
def test_state_and_action_may_each_be_several_columns(tmp_path, out):
    columns = {"grip": [0.25] * 9, "grip_target": [0.5] * 9}
    source = write_drawer(tmp_path, takes(1, columns=columns), state="joints", action="targets")
    edit_json(
        source / "meta/info.json", lambda info: info["features"]["joints"].update(names=["a", "b", "c"])
    )
    with pytest.raises(DataError, match=r"(?s)--state A,B.*--action A,B"):
        convert(source, out)
    with pytest.raises(UsageError, match="unknown --state 'timestamp'; choose from: joints, targets, grip"):
        convert(source, out, state="timestamp", action="targets")

    flags = ["--state", "joints,grip", "--action", "grip_target,targets"]
    run_command("convert", source, out, "--to", "arrow", *flags)
    table, take = shard(out / "drawer", 0), takes()[0]
    assert np.array_equal(numbers(table, "observation.state"), np.c_[take.vectors(3, 1), [0.25] * 9])
    assert np.array_equal(numbers(table, "action"), np.c_[[0.5] * 9, take.vectors(3, 2)])
    names = manifest(out / "drawer")["dataset"]["features"]["state_names"]
    assert names == ["joints.a", "joints.b", "joints.c", "grip.0"]
    run_command("verify", out, "--source", source)
    assert inspect(source, state="grip", action="targets").datasets[0].fields["joints"] == "analysis"

    convert(source, out, to="arrow", state="grip,joints", action="targets", overwrite=True)
    assert load_windows(out)[0]["observation.state"][0] == 0.25


def test_state_is_refused_for_another_source(source, out):
    with pytest.raises(UsageError, match="--state takes columns of a LeRobot dataset"):
        convert(source, out, state="joints")


def test_is_demo_on_whole_episodes_is_refused_until_it_is_an_ordinary_column(tmp_path, out):
    source = write_drawer(tmp_path, [Take(at, columns={"is_demo": [at > 0] * 9}) for at in range(3)])
    with pytest.raises(DataError, match=r"episode 1: is_demo: is true on every row.* --keep is_demo"):
        convert(source, out, to="arrow")
    convert(source, out, to="arrow", keep="is_demo")
    assert len(load_windows(out)) == 27


def test_keep_cannot_make_a_video_demonstration_into_samples(tmp_path, out):
    source = write_drawer(tmp_path, takes(1, columns={"is_demo": [True] * 2 + [False] * 7}))
    with pytest.raises(DataError, match="is_demo: changes within the episode"):
        convert(source, out, to="arrow", keep="is_demo")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "name", "rows", "cause"),
    [
        ("v2.1", "data/chunk-000/episode_000000.parquet", 300_000, "holds 300,000 steps; the limit"),
        ("v3.0", DATA, 300_000, "holds 300,000 steps; the limit"),
        ("v3.0", DATA, 30_000_000, "holds 30,000,000 rows; the limit"),
        ("v3.0", "meta/tasks.parquet", 3_000_000, "holds 3,000,000 rows; the limit"),
    ],
)
def test_a_huge_table_is_refused_from_its_footer(tmp_path, out, version, name, rows, cause):
    source = write_drawer(tmp_path, takes(1), version=version)
    zeros = pa.table(dict.fromkeys(("action", "episode_index"), np.zeros(100_000, "i1")))
    pq.write_table(pa.concat_tables([zeros] * (rows // len(zeros))), source / name)
    first_page = pq.read_metadata(source / name).row_group(0).column(0).data_page_offset
    with (source / name).open("r+b") as file:  # so that reading the rows would give another error
        file.seek(first_page)
        file.write(b"\xff" * 8)
    with pytest.raises(DataError, match=cause):
        convert(source, out)


@pytest.mark.parametrize("lost_place", [{FROM: None}, {VIDEO_FILE: 5}], ids=["no time", "another video"])
def test_a_span_that_has_slipped_into_an_episode_without_a_place_is_refused(tmp_path, out, lost_place):
    source = write_drawer(tmp_path, [Take(number, 6) for number in range(3)], per_file=3)
    lines = read_listing(source)
    frame = lines[0][TO] / 6
    lines[1].update(lost_place)
    lines[2].update({key: lines[2][key] - frame for key in (FROM, TO)})
    write_listing(source, lines)
    with pytest.raises(DataError, match=r"episode 2: .*may hold frames of episode 1"):
        convert(source, out, to="arrow", episodes="2")
    convert(source, out, to="arrow", skip_bad=True)
    assert list(load_analysis(out).episodes.source_episode) == [0]
