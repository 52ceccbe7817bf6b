"""The oddities of real LeRobot datasets: each converts with a notice, or is refused by name."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robomme_data import DataError, load_analysis, load_windows
from robomme_data.sources.lerobot.frames import FrameStream
from tests.fixtures.collections import edit_json
from tests.fixtures.lerobot import CAMERAS, read_listing, takes, write_frames, write_lerobot, write_listing
from tests.fixtures.recording import read_code
from tests.running import convert, images, manifest, run_command, shard
from tests.sources.lerobot_edits import FROM, TO, TOP

VIDEO, DATA = f"videos/{TOP}/chunk-000/file-000.mp4", "data/chunk-000/file-000.parquet"


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return write_lerobot(tmp_path_factory.mktemp("sound") / "drawer")


@pytest.fixture
def drawer(sound, tmp_path):
    """Episodes 0 and 1 share their files, and episode 2 has its own."""
    return shutil.copytree(sound, tmp_path / "drawer")


def steps_shown(out, index, name="drawer"):
    """The episode and the step that each frame of a converted episode spells."""
    return [read_code(each)[::2] for each in images(shard(out / name, index), "top")]


def column(name, change, file=DATA):
    def edit(root):
        rows = pq.read_table(root / file).to_pydict()
        values = change(rows.pop(name, None))
        pq.write_table(pa.table(rows if values is None else rows | {name: values}), root / file)

    return edit


def row(name, index, value):
    return column(name, lambda values: [*values[:index], value, *values[index + 1 :]])


def entry(index, changes):
    def edit(root):
        listing = read_listing(root)
        listing[index] |= changes
        write_listing(root, listing)

    return edit


def info(**changes):
    return lambda root: edit_json(root / "meta/info.json", lambda content: content.update(changes))


def feature(name, value):
    def change(content):
        content["features"].pop(name, None)
        content["features"] |= {name: value} if value else {}

    return lambda root: edit_json(root / "meta/info.json", change)


def file(name, content):
    return lambda root: (root / name).unlink() if content is None else (root / name).write_bytes(content)


def video(steps, fps=10):
    frames = [takes()[0].recording.frame("cam_head", step) for step in range(steps)]
    return lambda root: write_frames(root / VIDEO, frames, fps)


BAD_EPISODES = {  # the change, the message, and the episodes that are left
    "late span": (
        entry(0, {FROM: 0.1, TO: 1.0}),
        f"episode 0: {TOP}: row 8 would get the frame at 0.9 s, which the metadata gives to episode 1",
        [1, 2],
    ),
    "early span": (
        entry(1, {FROM: 0.8, TO: 1.8}),
        f"episode 1: {TOP}: row 0 would get the frame at 0.8 s, which the metadata gives to episode 0",
        [0, 2],
    ),
    "late starts": (
        lambda root: [entry(0, {FROM: 0.2})(root), entry(1, {FROM: 1.1})(root)],
        "episode 0: .* runs from 0 to 1.9 s, and .* from 0.2 to 2.1 s",
        [2],
    ),
    "late row": (row("timestamp", 8, 1.2), "episode 0: .* row 8 would get the frame at 1.2 s", [1, 2]),
    "other video": (entry(2, {f"videos/{TOP}/file_index": 0}), "episode 2: .* gives to episode 0", [0, 1]),
    "not encoded": (
        entry(1, {FROM: None, TO: None, f"videos/{TOP}/file_index": None}),
        f"episode 1: {TOP}: meta/episodes does not say in which video",
        [0, 2],
    ),
    "no line": (
        lambda root: write_listing(root, read_listing(root)[::2]),
        f"episode 1: {TOP}: meta/episodes does not say in which video",
        [0, 2],
    ),
    "lost frame": (video(18), "episode 0: .* runs from 0 to 1.8 s, and .* from 0 to 1.9 s", [2]),
    "other rate": (video(19, fps=30), "runs from 0 to 0.633333 s", [2]),
    "no video": (file(VIDEO, None), f"episode 0-1: {VIDEO} is missing", [2]),
    "no data": (file(DATA, None), f"episode 0-1: {DATA} is missing", [2]),
    "bad video": (file(VIDEO, b"x" * 99), r"file-000\.mp4: episode 1: .* unreadable video", [2]),
    "unfinished data": (file(DATA, b"PAR1" + b"x" * 99), "episode 0: not a readable Parquet file", [2]),
    "video pointer": (file(VIDEO, b"version https://git-lfs"), r"mp4: episode 0: .* a Git LFS pointer", [2]),
    "pointer": (file(DATA, b"version https://git-lfs"), "a Git LFS pointer", [2]),
    "no rows": (
        lambda root: pq.write_table(pq.read_table(root / DATA)[:9], root / DATA),
        "episode 1: the file has no rows of this episode",
        [0, 2],
    ),
    "NaN": (row("action", 11, [0, np.nan, 0]), "episode 1: action: NaN or infinity at frame 2", [0, 2]),
    "null": (row("action", 11, None), "episode 1: action: a value is missing", [0, 2]),
    "ragged": (
        row("observation.state", 3, [0.0]),
        "episode 0: observation.state: its rows have different lengths",
        [1, 2],
    ),
    "shuffled": (
        lambda root: [row("frame_index", 3, 7)(root), row("timestamp", 3, 0.7)(root)],
        "episode 0: frame_index: does not rise",
        [1, 2],
    ),
    "unknown task": (
        row("task_index", 3, 5),
        r"task_index: holds 5, which meta/tasks\.parquet does not",
        [1, 2],
    ),
    "no column": (column("action", lambda _: None), "episode 0: action: this column is missing", [2]),
}


@pytest.mark.slow
@pytest.mark.parametrize(("change", "message", "left"), BAD_EPISODES.values(), ids=BAD_EPISODES)
def test_a_bad_episode_is_named_and_can_be_skipped(drawer, out, change, message, left):
    change(drawer)
    with pytest.raises(DataError, match=message):
        convert(drawer, out, to="arrow")
    assert not out.exists()
    convert(drawer, out, to="arrow", skip_bad=True)
    assert list(load_analysis(out).episodes.source_episode) == left
    for index, number in enumerate(left):
        assert steps_shown(out, index) == [(number, step) for step in range(9 + number)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "cause"),
    [("v2.1", "has 8 frames for 9 rows"), ("v3.0", "row 8 would get the frame at 0.8 s")],
)
def test_a_camera_that_is_a_frame_short_never_shows_the_next_episode(tmp_path, out, version, cause):
    episodes = takes()
    episodes[0].frames[TOP] = 8
    source = write_lerobot(tmp_path / "drawer", episodes, version=version)
    assert f"episode 0: {TOP}: {cause}" in run_command("inspect", source, expect=1).stderr
    convert(source, out, to="arrow", skip_bad=True)
    assert read_code(load_windows(out)[0][TOP]) == (1, "cam_head", 0)
    run_command("verify", out, "--source", source)
    assert convert(source, tmp_path / "side", to="arrow", cameras="side").datasets[0].episodes == 3
    run_command("verify", tmp_path / "side", "--source", source)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_longer_video_is_cut_with_a_notice(tmp_path, out, version):
    episodes = takes(2)
    episodes[0].frames[TOP] = 10
    result = convert(write_lerobot(tmp_path / "drawer", episodes, version=version), out, to="arrow")
    assert any(f"episode 0: {TOP} has more frames than rows" in each for each in result.notices)
    assert [read_code(load_windows(out)[index][TOP])[::2] for index in (0, 8, 9)] == [(0, 0), (0, 8), (1, 0)]


def test_a_demonstration_that_does_not_come_first_is_refused(tmp_path, out):
    episodes = takes(1, columns={"is_video_demo": [[True], [False]] + [[True]] * 7})
    with pytest.raises(
        DataError, match="episode 0: is_video_demo: is true although execution began at step 1"
    ):
        convert(write_lerobot(tmp_path / "drawer", episodes), out)


def test_a_bad_label_costs_only_the_labels(tmp_path, out):
    source = write_lerobot(tmp_path / "drawer", takes(1, columns={"subtask_index": [4] * 9}), subtasks=["a"])
    with pytest.raises(
        DataError, match=r"subtask_index: holds 4, which meta/subtasks\.parquet does not list"
    ):
        convert(source, out, to="arrow")
    assert convert(source, out, to="arrow", skip_bad=True).datasets[0].rows == 9


VIDEO_FEATURE = {"dtype": "video", "shape": [3, 96, 128]}
BAD_DATASETS = {
    "parent": (
        info(data_path="../other/data/chunk-000/file-{file_index:03d}.parquet"),
        "data_path: leads outside",
    ),
    "absolute": (info(video_path="/etc/{video_key}.mp4"), "video_path: leads outside"),
    "backslash": (info(data_path="..\\x.parquet"), "data_path: leads outside"),
    "attribute": (info(data_path="{file_index.__class__}"), "is not a path template of LeRobot v3.0"),
    "placeholder": (
        info(data_path="data/chunk-{episode:03d}/x.parquet"),
        "is not a path template of LeRobot v3.0, which has {episode_index}",
    ),
    "no camera": (
        lambda root: [feature(key, None)(root) for key in CAMERAS],
        r"info\.json: no camera is declared",
    ),
    "old": (info(codebase_version="v1.6"), "codebase_version: is 'v1.6', and not v2.0, v2.1, v3.0"),
    "lance": (info(storage_format="lance"), "storage_format: is 'lance'"),
    "no rate": (info(fps=0), r"info\.json: fps: "),
    "no action": (feature("action", None), "none is called action or actions; it has .* --action A,B"),
    "bad JSON": (file("meta/info.json", b"{"), r"info\.json: not valid JSON"),
    "no tasks": (file("meta/tasks.parquet", None), r"meta: has no tasks\.parquet"),
    "no listing": (lambda root: shutil.rmtree(root / "meta/episodes"), "meta: has no episodes/"),
    "no videos": (lambda root: shutil.rmtree(root / "videos"), "no colour camera has any frames"),
    "no rows": (lambda root: shutil.rmtree(root / "data"), r"episode 0-2: \S+ and 1 other file are missing"),
}


@pytest.mark.parametrize(("change", "message"), BAD_DATASETS.values(), ids=BAD_DATASETS)
def test_a_bad_dataset_is_refused_by_name(drawer, out, change, message):
    change(drawer)
    with pytest.raises(DataError, match=message):
        convert(drawer, out, skip_bad=True)


def test_a_part_of_a_dataset_is_refused_with_its_folder(drawer, out):
    with pytest.raises(DataError, match=r"is only a part of the LeRobot dataset \S*drawer\."):
        convert(drawer / "data", out)


def test_the_oddities_of_early_writers(tmp_path, out):
    source = write_lerobot(tmp_path / "drawer", takes(2), version="v2.0")
    for name in ("data/chunk-000/episode_000000.parquet", "data/chunk-000/episode_000001.parquet"):
        column("frame_index", lambda _: None, name)(source)
        column("episode_index", lambda values: [7] * len(values), name)(source)
        column("timestamp", lambda values: [0.1 + each for each in values], name)(source)
    shutil.copy(source / name, source / "data/chunk-000/episode_000002.parquet")
    info(fps=10.0, robot_type=None)(source)
    feature("note", {"dtype": "string", "shape": None})(source)
    feature("observation.images.ghost", VIDEO_FEATURE)(source)
    feature("observation.depth", VIDEO_FEATURE | {"video_info": {"video.is_depth_map": True}})(source)
    feature("action", {"dtype": "float64", "shape": [3], "names": {"motors": ["a", "b", "c"]}})(source)
    feature("observation.state", {"dtype": "float64", "shape": [3], "names": [["x", "y", "z"]]})(source)
    notices = "\n".join(convert(source, out, to="arrow").notices)
    for expected in (
        "left out the camera observation.images.ghost, which has no video file",
        "left out observation.depth",
        "left out what remains of episode 2, which meta/info.json does not count",
        "has one frame for each row, at other times. They are taken in order",
    ):
        assert expected in notices
    features = manifest(out / "drawer")["dataset"]["features"]
    assert (features["state_names"], features["action_names"]) == (["x", "y", "z"], ["a", "b", "c"])
    assert read_code(load_windows(out)[18][TOP]) == (1, "cam_head", 9)


def test_uneven_timestamps_are_told_and_kept_for_the_analysis(drawer, out):
    row("timestamp", 8, 0.7)(drawer)
    assert any(
        "episode 0: its timestamps are uneven" in each for each in convert(drawer, out, to="arrow").notices
    )
    assert load_analysis(out).steps.timestamp[8] == pytest.approx(0.7)
    assert steps_shown(out, 0)[-3:] == [(0, 6), (0, 7), (0, 7)]


def test_frame_0_is_not_lost_however_often_it_was_looked_at():
    stream = FrameStream(lambda start: (step for step in range(start, 4)))
    assert [stream.read(0, 1), stream.read(0, 1), stream.read(0, 4)] == [[0], [0], [0, 1, 2, 3]]
