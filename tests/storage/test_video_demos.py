"""A video demonstration is history for `load_windows`, and nothing at all for a stock trainer."""

# ruff: noqa: F811  (fixtures are imported, and then named as arguments)

import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from robomme_data import DataError, FrameSamp, OpenpiDataset, embed, load_analysis, load_windows, verify
from robomme_data.auditing.checks.leak_scan import scan_policy_folder
from robomme_data.auditing.viewing.episode import ShownEpisode
from robomme_data.storage.dataset import Folder
from tests.compatibility.conftest import released  # noqa: F401
from tests.fixtures.recording import read_code
from tests.pipeline.publishing.conftest import client, client_process, hub, hub_environment, running_hub  # noqa: F401
from tests.running import convert, digests, run_command, video_frames
from tests.storage.folders import EVERY_FOLDER, V21_SUFFIXES, episode_path, frames, read_json, rows
from tests.storage.video_demos import DEMO_STEPS, EPISODES, EXECUTED, Demonstrated, write_source

HEAD, STATE = "observation.images.cam_head", "observation.state"
DOCUMENTS = {"README.md", "film-strip.jpg", "croissant.json", "robomme.json"}
DEMO_TABLE, LISTING = "meta/video_demos.parquet", "meta/episodes/chunk-000/file-000.parquet"


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """Every kind of folder in `.out`. In `.cut`, the same of a source that never had the demonstrations."""
    folder = tmp_path_factory.mktemp("shown")
    source = write_source(folder / "source")
    result = convert(source, folder / "out", reader=Demonstrated(), **EVERY_FOLDER)
    convert(source, folder / "cut", reader=Demonstrated(cut=True), **EVERY_FOLDER)
    return SimpleNamespace(source=source, out=folder / "out", cut=folder / "cut", notices=result.notices)


def differing_files(first, second):
    ours, theirs = digests(first), digests(second)
    return {name for name in ours | theirs if ours.get(name) != theirs.get(name)} - DOCUMENTS


def problems_of(out, source=None, reader=None):
    with ThreadPoolExecutor(1) as executor:
        return verify(out, source, reader=reader, executor=executor).problems


@pytest.mark.parametrize("suffix", V21_SUFFIXES)
def test_a_v21_folder_is_that_of_the_executions_alone_to_the_byte(shown, suffix):
    folder = shown.out / f"shown{suffix}"
    assert differing_files(folder, shown.cut / folder.name) == set()
    key = next(iter(read_json(folder / "meta/info.json")["features"]))
    codes = [read_code(frame)[::2] for episode in range(3) for frame in frames(folder, episode, key)]
    assert codes == EXECUTED
    assert sum(len(rows(folder, episode)) for episode in range(3)) == len(EXECUTED)


def test_a_v30_folder_has_the_rows_and_statistics_of_the_executions_and_the_whole_videos(shown):
    folder, cut = shown.out / "shown_lerobot", shown.cut / "shown_lerobot"
    videos = {f"videos/{HEAD}/chunk-000/file-00{episode}.mp4" for episode in (0, 2)}
    assert differing_files(folder, cut) == {DEMO_TABLE, LISTING, *videos}

    times = [f"videos/{HEAD}/from_timestamp", f"videos/{HEAD}/to_timestamp"]
    listing = pd.read_parquet(folder / LISTING)
    pd.testing.assert_frame_equal(
        listing.drop(columns=times), pd.read_parquet(cut / LISTING).drop(columns=times)
    )
    spans = [(start, episode.rows) for start, episode in zip(DEMO_STEPS, EPISODES, strict=True)]
    np.testing.assert_allclose(listing[times] * 30, spans)
    assert [read_code(frame)[2] for frame in video_frames(folder, 0)] == list(range(EPISODES[0].rows))

    demos = pd.read_parquet(folder / DEMO_TABLE)
    expected = np.concatenate([each.vectors()[: DEMO_STEPS[each.number]] for each in EPISODES])
    np.testing.assert_array_equal(np.stack(demos[STATE]), expected)


def test_mem0_gets_the_subtasks_of_the_execution(shown):
    assert rows(shown.out / "shown_mem0_labelled", 0).subtask.tolist() == ["reach"] * 7 + ["place"] * 8


def test_the_v30_folder_alone_gives_the_windows_of_the_arrow_folder(shown, tmp_path):
    alone = shutil.copytree(shown.out / "shown_lerobot", tmp_path / "alone")
    options = {"history": FrameSamp(4), "action_horizon": 3, "past_actions": True}
    windows = pickle.loads(pickle.dumps(load_windows(alone, **options)))
    assert [windows.locate(index) for index in range(len(windows))] == EXECUTED
    for ours, theirs in zip(windows, load_windows(shown.out / "shown", **options), strict=True):
        assert ours.keys() == theirs.keys()
        for key in ours.keys() - {HEAD, "history.images.cam_head"}:
            np.testing.assert_array_equal(ours[key], theirs[key])
    first = windows.at(2, 8)
    assert [read_code(frame)[2] for frame in first["history.images.cam_head"]] == [0, 2, 5, 8]
    np.testing.assert_array_equal(first["history.state"], EPISODES[2].vectors()[[0, 2, 5, 8]])


@pytest.mark.parametrize(
    "use",
    [
        load_windows,
        lambda folder: OpenpiDataset(folder, action_horizon=2),
        lambda folder: embed(folder, "resize", image_size=8),
        lambda folder: ShownEpisode(folder, 0),
    ],
    ids=["load_windows", "OpenpiDataset", "embed", "view"],
)
def test_a_v21_folder_is_refused_with_the_folder_to_use(shown, tmp_path, use):
    with pytest.raises(DataError, match="holds no video demonstrations") as error:
        use(shown.out / "shown_lerobot_v21")
    assert f"Use {shown.out / 'shown'}." in str(error.value)
    with pytest.raises(DataError, match=r"Use shown or shown_lerobot, .* --to arrow,lerobot"):
        use(shutil.copytree(shown.out / "shown_lerobot_v21", tmp_path / "shown_lerobot_v21"))


@pytest.mark.slow
def test_one_episode_from_the_hub_has_its_demonstration_in_a_worker(shown, hub, client):
    hub.add_folder("user/shown_lerobot", shown.out / "shown_lerobot")

    def first_states():
        windows = load_windows("user/shown_lerobot", FrameSamp(4), episodes=[2])
        return pickle.loads(pickle.dumps(windows))[0]["history.state"]

    np.testing.assert_array_equal(client(first_states), EPISODES[2].vectors()[[0, 2, 5, 8]])
    assert not hub.requested(r"file-00[01]\.mp4")


@pytest.mark.slow
def test_a_released_folder_keeps_its_demonstration_in_its_rows(released):
    folders = list(released.out.glob("VideoUnmask_lerobot*"))
    assert folders
    for folder in folders:
        history = load_windows(folder, FrameSamp(5))[0]["history.images.front"]
        assert [read_code(frame)[2] for frame in history] == [0, 1, 2, 3, 4]
        assert problems_of(folder, released.robomme) == []


def test_a_v21_folder_opens_where_no_episode_has_a_demonstration(shown):
    assert len(load_windows(shown.cut / "shown_lerobot_v21")) == len(EXECUTED)


def test_the_conversion_and_the_cards_tell_what_the_rows_are(shown):
    assert sum("hold only the execution" in notice for notice in shown.notices) == 1
    for suffix, count in (("", 63), *((suffix, 50) for suffix in ("_lerobot", *V21_SUFFIXES))):
        folder = shown.out / f"shown{suffix}"
        card = (folder / "README.md").read_text()
        assert f"3 episodes, {count} rows" in card
        assert f"{count} rows" in read_json(folder / "croissant.json")["description"]
        assert ("13 steps of video demonstration" in card) == bool(suffix)


@pytest.mark.slow
def test_the_leak_scan_passes_the_table_of_demonstrations(shown):
    assert scan_policy_folder(Folder.at(shown.out / "shown_lerobot"), load_analysis(shown.out)) == []


@pytest.mark.slow
def test_every_folder_verifies_against_its_source(shown):
    assert problems_of(shown.out, shown.source, Demonstrated()) == []


@pytest.mark.slow
@pytest.mark.parametrize("steps", [4, 6])
def test_verify_notices_a_demonstration_of_another_length_in_every_folder(shown, steps):
    problems = problems_of(shown.out, shown.source, Demonstrated(demo_steps=(steps, 0, 8)))
    named = {problem.file.relative_to(shown.out).parts[0] for problem in problems}
    assert named >= {f"shown{suffix}" for suffix in ("", "_lerobot", *V21_SUFFIXES)}


def test_verify_compares_the_states_of_a_demonstration_with_the_source(shown, monkeypatch):
    recorded = type(EPISODES[0]).vectors

    def with_another_first_state(episode):
        vectors = recorded(episode)
        vectors[0] += episode.number == 2
        return vectors

    monkeypatch.setattr(type(EPISODES[0]), "vectors", with_another_first_state)
    (problem,) = problems_of(shown.out / "shown_lerobot", shown.source, Demonstrated())
    assert (problem.file.name, problem.cause) == ("video_demos.parquet", "differs from the source at frame 0")


def test_a_damaged_table_of_demonstrations_is_named(shown, tmp_path):
    folder = shutil.copytree(shown.out / "shown_lerobot", tmp_path / "copy")
    (folder / DEMO_TABLE).write_bytes(bytes((folder / DEMO_TABLE).stat().st_size))
    assert {problem.file.name for problem in problems_of(folder)} == {"video_demos.parquet"}
    with pytest.raises(DataError, match=r"video_demos\.parquet: damaged table"):
        load_windows(folder)[0]


@pytest.mark.slow
@pytest.mark.parametrize("first", ["lerobot", "lerobot-v21"])
def test_adding_the_other_version_later_gives_the_same_bytes(shown, out, first):
    encoded = [
        convert(shown.source, out, reader=Demonstrated(), to=to).datasets[0].encoded_episodes
        for to in (first, "lerobot,lerobot-v21", "lerobot,lerobot-v21")
    ]
    assert encoded == [3, 2, 0]  # the episode without a demonstration has one video for both
    for name in ("shown_lerobot", "shown_lerobot_v21"):
        assert differing_files(out / name, shown.out / name) == set()


def test_the_v21_folders_share_their_videos(shown):
    keys = {"_lerobot_v21": HEAD, "_groot": HEAD, "_openpi": "observation.images.cam_high"}
    paths = [episode_path(shown.out / f"shown{name}", "video_path", 0, video_key=keys[name]) for name in keys]
    assert len({path.stat().st_ino for path in paths}) == 1


@pytest.mark.slow
def test_a_v21_folder_alone_can_be_inspected_and_audited(robomme, out):
    convert(robomme.source, out, to="lerobot-v21", episodes="0,10")
    run_command("inspect", out)
    assert json.loads(run_command("audit", out, "--json").stdout)["ok"]
