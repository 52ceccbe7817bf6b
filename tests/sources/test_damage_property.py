"""Whatever is damaged, the result is right or the error is clear, and the other episodes still convert."""

import os
import random
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from robomme_data import DataError, load_analysis
from tests.fixtures.collections import recordings, write_collection
from tests.running import convert, image_bytes, numbers, replace_key, shard

pytestmark = pytest.mark.slow

ODD_VALUES = [
    None,
    7,
    "text",
    np.zeros(0),
    np.zeros((3, 3)),
    np.full((20, 6), np.inf),
    np.zeros((20, 2, 2, 2), "u1"),
    h5py.Empty("f4"),
]


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pristine")
    return {
        layout: write_collection(folder / layout, recordings(3), layout=layout, color="marked", video=True)
        for layout in ("native", "classic")
    }


def damage(path, rng):
    """Returns whether the collection is sure to be valid still."""
    size, how = path.stat().st_size, rng.choice(["cut", "flip", "flip", "key", "key", "number", "delete"])
    if how == "cut":
        os.truncate(path, rng.randrange(size))
    elif how == "delete":
        path.unlink()
    elif how == "number" and path.suffix == ".hdf5":
        with h5py.File(path, "r+") as file:
            joints = file.get("joint_action/left_arm") or file["state/left_arm_joint_states"]
            joints[rng.randrange(len(joints))] = rng.choice([0, rng.random()])
        return True
    elif how == "key" and path.suffix == ".hdf5":
        with h5py.File(path) as file:
            file.visit((keys := []).append)
        replace_key(path, rng.choice(keys), lambda _: rng.choice(ODD_VALUES))
    else:
        data = bytearray(path.read_bytes())
        for _ in range(rng.choice([1, 8])):
            data[rng.randrange(size)] = rng.randrange(256)
        path.write_bytes(data)
    return how == "delete" or path.suffix == ".mp4"


def assert_matches_source(table, path):
    """Against what the file holds now: a changed byte that leaves it valid is no visible fault."""
    with h5py.File(path) as file:
        if "joint_action" in file:
            captures = file["joint_action/left_arm"][()]
            state, action, frames = captures[:-1], captures[1:], file["observation/head_camera/rgb"][:-1]
        else:
            state, frames = file["state/left_arm_joint_states"][()], file["vision/cam_head/colors"][()]
            if "action/left_arm_joint_states" in file:
                action = file["action/left_arm_joint_states"][()]
            else:
                state, action, frames = state[:-1], state[1:], frames[:-1]
    np.testing.assert_array_equal(numbers(table, "observation.state")[:, :6], state.astype("f4"))
    np.testing.assert_array_equal(numbers(table, "action")[:, :6], action.astype("f4"))
    assert all(
        ours == theirs
        for ours, theirs in zip(image_bytes(table), frames, strict=True)
        if b"XPL-RGB1" in theirs[:40]
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("DAMAGE_SEEDS", 30))))
def test_damage_gives_a_right_result_or_a_clear_error(pristine, tmp_path, out, seed):
    rng = random.Random(seed)
    source = shutil.copytree(pristine[rng.choice(list(pristine))], tmp_path / "c")
    files = sorted(path for path in source.rglob("*") if path.is_file())
    (damaged,) = rng.choices(files, [4 if path.suffix == ".hdf5" else 1 for path in files])
    is_valid = damage(damaged, rng)
    to = "arrow,lerobot" if seed % 3 == 0 else "arrow"
    try:
        convert(source, out, name="set", to=to)
    except DataError as error:
        problems = error.problems
    else:
        problems = ()
    assert bool(problems) != (out / "set").exists()
    assert not (problems and is_valid)
    assert all(problem.file == damaged and problem.cause for problem in problems)
    if problems:
        assert convert(source, out, name="set", to=to, skip_bad=True).skipped

    analysis = load_analysis(out)
    missing = set(source.glob("data/*")) - set(map(Path, analysis.episodes.source_file))
    assert len(missing) <= bool(problems)
    assert all(path.stem == damaged.stem for path in missing)  # its own file, or its instruction's
    for episode in analysis.episodes.itertuples():
        assert_matches_source(shard(out / "set", episode.episode_index), episode.source_file)
        segments = analysis.segments.query(f"episode_index == {episode.episode_index}")
        assert (segments.stop <= episode.length).all()
