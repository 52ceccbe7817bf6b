"""What each preset adds, against what its trainer would compute or read."""

import numpy as np
import pytest

from robomme_data import DataError, UsageError
from tests.fixtures.collections import edit_json, recordings, write_collection
from tests.fixtures.recording import CUE_TEXT, INSTRUCTION
from tests.running import NAME, convert
from tests.storage.folders import frames, read_json, rows


def described(values):
    return {
        "mean": values.mean(0),
        "std": values.std(0),
        "q01": np.quantile(values, 0.01, axis=0),
        "q99": np.quantile(values, 0.99, axis=0),
    }


def assert_describes(stats, values):
    for name, expected in described(np.asarray(values, float)).items():
        np.testing.assert_allclose(stats[name], expected, atol=1e-6)


@pytest.mark.parametrize(("asset", "relative"), [("absolute", [0] * 14), ("delta", ([1] * 6 + [0]) * 2)])
def test_openpis_norm_stats_are_those_of_its_samples(exported, asset, relative):
    states, actions = [], []
    for episode in exported.episodes:
        vectors = episode.vectors()
        for step in range(episode.rows):
            states.append(vectors[step])
            chunk = [vectors[min(step + lead + 1, episode.rows)] for lead in range(50)]
            actions += [action - vectors[step] * relative for action in chunk]
    stats = read_json(exported.out / f"{NAME}_openpi/assets/{asset}/norm_stats.json")["norm_stats"]
    assert_describes(stats["state"], states)
    assert_describes(stats["actions"], actions)


def test_groots_modalities_lead_to_the_recorded_parts(exported):
    folder, episode = exported.out / f"{NAME}_groot", exported.episodes[1]
    modality, table = read_json(folder / "meta/modality.json"), rows(folder, 1)
    parts = {
        f"{side}_{part}": getattr(episode, part)(side)
        for side in ("left", "right")
        for part in ("arm", "gripper")
    }
    for kind, column, steps in (
        ("state", "observation.state", slice(-1)),
        ("action", "action", slice(1, None)),
    ):
        assert list(modality[kind]) == list(parts)
        for part, span in modality[kind].items():
            found = np.stack(table[column])[:, span["start"] : span["end"]]
            np.testing.assert_allclose(found, parts[part][steps], atol=1e-6)
    assert len(frames(folder, 1, modality["video"]["cam_left_wrist"]["original_key"])) == episode.rows
    assert set(table[modality["annotation"]["human.task_description"]["original_key"]]) == {0}


def test_groot_finds_statistics_for_every_float_column(exported):
    folder = exported.out / f"{NAME}_groot"
    stats, features = read_json(folder / "meta/stats.json"), read_json(folder / "meta/info.json")["features"]
    assert set(stats) - {"__fingerprints__"} == {
        name for name, feature in features.items() if "float" in feature["dtype"]
    }
    actions = np.concatenate([episode.vectors()[1:] for episode in exported.episodes])
    assert_describes(stats["action"], actions)
    np.testing.assert_array_equal(stats["action"]["min"], actions.min(0))


@pytest.mark.slow
def test_one_arm_suits_openpi_and_groot(robomme, out):
    convert(robomme.source, out, to="lerobot-v21", episodes="0", preset=["openpi", "groot"])
    modality = read_json(out / "VideoUnmask_groot/meta/modality.json")
    assert (
        modality["state"]
        == modality["action"]
        == {"arm": {"start": 0, "end": 7}, "gripper": {"start": 7, "end": 8}}
    )
    delta, absolute = (
        read_json(out / f"VideoUnmask_openpi/assets/{asset}/norm_stats.json")["norm_stats"]["actions"]["mean"]
        for asset in ("delta", "absolute")
    )
    assert np.equal(delta, absolute).tolist() == [False] * 7 + [True]


def test_mem0_gets_sixteen_values_and_unmerged_subtasks(exported):
    episode, table = exported.episodes[2], rows(exported.out / f"{NAME}_mem0_labelled", 2)
    zero = np.zeros((episode.captures, 1))
    arms = [episode.arm("left"), zero, episode.arm("right"), zero]
    vectors = np.hstack([*arms, episode.gripper("left"), episode.gripper("right")]).astype("f4")
    np.testing.assert_array_equal(np.stack(table["observation.state"]), vectors[:-1])
    np.testing.assert_array_equal(np.stack(table.action), vectors[1:])
    assert table.subtask.tolist() == [text for text, count in episode.segments() for _ in range(count)][:-1]
    # The cue, two chores of one text with 29 and 30 steps, then segments shorter than the flag.
    assert np.flatnonzero(table.subtask_end).tolist() == [*range(4), *range(25, 33), *range(55, 70)]
    assert (set(table.global_task), set(table.episode_id)) == ({INSTRUCTION}, {2})


@pytest.mark.slow
def test_mem0_trains_an_m1_task_as_one_subtask(short_source, out, tmp_path):
    (tmp_path / "spec.toml").write_text('name = "once"\nsuite = "M(1)"')
    convert(short_source, out, to="lerobot", preset="mem0", task_spec="spec.toml")
    table = rows(out / "once_mem0_labelled", 0)
    assert (set(table.subtask), table.subtask_end.tolist()) == ({INSTRUCTION}, [False] * 12 + [True] * 8)


@pytest.mark.slow
def test_mem0_refuses_an_episode_that_lacks_the_labels_of_the_others(source, out):
    edit_json(source / "language_annotation.json", lambda content: content.pop("episode_1"))
    with pytest.raises(DataError, match=r"episode_0000001\.hdf5: has no subtask labels.*--episodes"):
        convert(source, out, preset="mem0", skip_bad=True)
    convert(source, out, preset="mem0", skip_bad=True, episodes="0,2")
    assert [rows(out / f"{NAME}_mem0_labelled", index).subtask[0] for index in range(2)] == [CUE_TEXT] * 2


@pytest.mark.slow
def test_mem0_takes_a_task_without_labels_as_one_subtask_unless_its_spec_has_several(
    short_source, out, tmp_path
):
    (short_source / "language_annotation.json").unlink()
    notices = convert(short_source, out, preset="mem0").notices
    assert any("the instruction is its one subtask" in notice for notice in notices)
    assert set(rows(out / f"{NAME}_mem0_labelled", 0).subtask) == {INSTRUCTION}
    (tmp_path / "spec.toml").write_text('name = "often"\nsuite = "M(n)"')
    with pytest.raises(DataError, match="no subtask labels, which Mem-0 needs for often"):
        convert(short_source, out, preset="mem0", task_spec="spec.toml")


@pytest.mark.slow
@pytest.mark.parametrize(("fps", "is_told"), [(None, True), (30, False)])
def test_mem0_tells_of_a_rate_that_its_loader_does_not_assume(short_source, out, fps, is_told):
    notices = convert(short_source, out, preset="mem0", fps=fps).notices
    assert any("--fps 30" in notice for notice in notices) == is_told


@pytest.mark.slow
def test_mem0_refuses_what_it_cannot_train_on_before_any_work(robomme, source, out, tmp_path):
    with pytest.raises(DataError, match="Mem-0 needs two arms"):
        convert(robomme.source, out, preset="mem0")
    with pytest.raises(DataError, match="up to 7 joints"):
        convert(write_collection(tmp_path / "c", recordings(1, joints=8)), out, preset="mem0")
    with pytest.raises(DataError, match="Mem-0 needs cam_head"):
        convert(source, out, preset="mem0", cameras="cam_left_wrist")
    with pytest.raises(DataError, match=r"would skip actions.*--fps 30"):
        convert(source, out, preset="mem0", fps=60)
    assert not out.exists()


@pytest.mark.parametrize("preset", ["pi0", ""])
def test_an_unknown_preset_lists_the_known(source, out, preset):
    with pytest.raises(UsageError, match="openpi, groot, mem0"):
        convert(source, out, preset=preset)
