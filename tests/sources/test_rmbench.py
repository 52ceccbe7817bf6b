"""The main job, on a collection like those of RMBench's own collector."""

import json

import datasets
import h5py
import numpy as np

from robomme_data import load_analysis, load_windows
from tests.fixtures.collections import MATS, PUT_BACK, write_put_back_block
from tests.fixtures.layouts import CLASSIC_CAMERAS
from tests.fixtures.recording import read_code, swatch_error
from tests.running import convert, run_command

SCENES = [2, 3, 2, 0, 1, 3]


def test_it_converts_verifies_audits_and_loads_with_no_flag(tmp_path, out):
    source = write_put_back_block(tmp_path / "download", SCENES)
    (notice,) = convert(tmp_path / "download", out).notices
    assert "6 episodes, 4 distinct" in notice
    run_command("verify", out, "--source", source)
    assert json.loads(run_command("audit", out, "--json").stdout)["ok"]
    assert list(load_analysis(out).answers["value"]) == [MATS[scene] for scene in SCENES]

    rows = datasets.load_dataset(str(out / "put_back_block"), split="train")
    with h5py.File(source / "data/episode0.hdf5") as file:
        vectors = file["joint_action/vector"][:].astype("f4")
    first = rows[: len(vectors) - 1]
    assert np.array_equal(first["observation.state"], vectors[:-1])
    assert np.array_equal(first["action"], vectors[1:])
    assert set(first["task"]) == {PUT_BACK}
    for camera in CLASSIC_CAMERAS:
        frame = first[f"observation.images.{camera}"][7]
        assert (read_code(frame), swatch_error(frame) < 12) == ((SCENES[0], camera, 7), True)

    for side in load_windows(out, cameras=["cam_head"]).split(0.3):
        scenes = {SCENES[episode] for episode in side.episodes}
        assert side.episodes == [episode for episode, scene in enumerate(SCENES) if scene in scenes]
