"""Where a source leaves a question open, `convert` stops and names the flag that settles it."""

import h5py
import numpy as np
import pytest

from robomme_data import DataError
from tests.fixtures.collections import episode_file, recordings, write_collection
from tests.fixtures.layouts import write_native
from tests.running import NAME, convert, manifest, numbers, shard
from tests.storage.folders import verify


@pytest.fixture
def standing_still(source):
    """In episode 1, each action and target pose is that of its own row."""
    with h5py.File(episode_file(source, 1), "r+") as file:
        for name in file["state"]:
            file["action"][name][:] = file["state"][name][:]
    return source


@pytest.mark.parametrize("skip_bad", [False, True])
def test_actions_that_repeat_the_state_are_refused(standing_still, out, skip_bad):
    with pytest.raises(DataError, match=r"in episode 1 each action equals .* --action-alignment next"):
        convert(standing_still, out, skip_bad=skip_bad)


def test_the_flag_says_which_state_is_the_action(standing_still, out):
    episodes = recordings()
    same, following = np.arange(21), [*range(1, 21), 20]
    for alignment, steps in (("same", same), ("next", following), ("same", same)):
        convert(standing_still, out, action_alignment=alignment, overwrite=True)
        table = shard(out / NAME, 1)
        assert np.array_equal(numbers(table, "observation.state"), episodes[1].vectors()[same])
        assert np.array_equal(numbers(table, "action"), episodes[1].vectors()[steps])
        assert np.allclose(numbers(table, "action.pose.left"), episodes[1].pose("left")[steps])
        assert np.array_equal(numbers(shard(out / NAME, 0), "action"), episodes[0].vectors()[1:])
        assert verify(out, standing_still).problems == []


def test_tasks_without_instructions_are_not_merged_under_one_name(tmp_path, out):
    for task in ("swap_T", "swap_blocks"):
        write_collection(
            tmp_path / "data" / task / "demo_clean", recordings(1), layout="classic", sidecars=False
        )
    with pytest.raises(DataError, match="swap_T, swap_blocks have no instructions"):
        convert(tmp_path / "data", out, merge="both")


@pytest.mark.slow
def test_copies_of_an_episode_are_counted_and_share_their_content(source, out):
    assert convert(source, out, to="arrow").notices == []
    write_collection(source, recordings(4))
    write_native(episode_file(source, 3), recordings()[0])
    (source / "language_annotation.json").unlink()
    notices = convert(source, out, to="arrow", overwrite=True).notices
    assert any("4 episodes, 3 distinct" in notice for notice in notices)
    contents = [episode["content"] for episode in manifest(out / NAME)["dataset"]["episodes"]]
    assert [contents.index(content) for content in contents] == [0, 1, 2, 0]
