"""A new kind of source needs only `Source`. This one has no HDF5, a fractional rate and episodes in parts."""

import json
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from robomme_data import load_analysis, load_dataset, load_windows
from robomme_data.core.annotations import Annotations, Segment
from robomme_data.core.episode import Camera, FrameSeries, Schema, Tables, Trajectory
from robomme_data.sources import discovery
from robomme_data.sources.files import Role
from robomme_data.sources.source import FileSet, Location, Provenance, Source, SourceEpisode
from tests.fixtures.archives import pack
from tests.fixtures.collections import edit_json, recordings, write_json
from tests.fixtures.recording import read_code
from tests.running import convert, policy_digests, run_command, video_frames

EPISODES = recordings(3, captures=10)
ROWS_A_FILE = 8


class Reels(Source):
    """All rows of a task run on through `reel_N.npz`, and `index.json` says where each episode lies."""

    suffixes = (".npz",)

    def role(self, path):
        return Role.TEXT if path.name == "index.json" else super().role(path)

    def find(self, tree, places, selection):
        for collection in super().find(tree, places, selection):
            index = tree.find(collection.folders[-1] / "index.json")
            yield replace(
                collection, file_sets=[FileSet((*(part.files[0] for part in collection.file_sets), index))]
            )

    def list_episodes(self, part):
        *reels, index = part.files
        return [
            Location(
                (*reels[each["start"] // ROWS_A_FILE : (each["stop"] - 1) // ROWS_A_FILE + 1], index),
                int(number),
            )
            for number, each in json.loads(index.readable.read_bytes()).items()
        ]

    @contextmanager
    def open(self, location):
        *reels, index = location.files
        entry = json.loads(index.readable.read_bytes())[str(location.number)]
        length, loaded = entry["stop"] - entry["start"], [dict(np.load(reel.readable)) for reel in reels]
        frames, state, action = (
            np.concatenate([each[key] for each in loaded])[entry["start"] % ROWS_A_FILE :][:length]
            for key in ("frames", "state", "action")
        )
        names = tuple(f"joint_{index}" for index in range(3))
        trajectory = Trajectory(
            length,
            "Open the drawer.",
            Schema("arm", names, names, (Camera("top", 48, 64),)),
            {"declared": Fraction(50, 3)},
            lambda: Tables(state, action),
            {"top": FrameSeries("frames", lambda start, stop: list(frames[start:stop]))},
            {},
        )
        labels = Annotations(entry["seed"], {}, [Segment(0, length, entry["subtask"])])
        yield SourceEpisode(trajectory, Provenance("reels", "Reels", length, {}), lambda: labels)


@pytest.fixture
def reels(tmp_path, monkeypatch):
    monkeypatch.setattr(discovery, "SOURCES", [Reels(), *discovery.SOURCES])
    rows = {
        "frames": np.array([each.frame("cam_head", step) for each in EPISODES for step in range(10)]),
        "state": np.concatenate([each.values(3, 1) for each in EPISODES], dtype="f4"),
        "action": np.concatenate([each.values(3, 2) for each in EPISODES], dtype="f4"),
    }
    entries = {
        n: {"start": 10 * n, "stop": 10 * n + 10, "seed": 7 + n, "subtask": f"Part {n}."} for n in range(3)
    }
    write_json(tmp_path / "drawer/index.json", entries)
    for reel, first in enumerate(range(0, 30, ROWS_A_FILE)):
        own = {key: values[first : first + ROWS_A_FILE] for key, values in rows.items()}
        np.savez(tmp_path / f"drawer/reel_{reel}.npz", **own)
    return tmp_path / "drawer"


def test_it_converts_with_its_labels_and_its_exact_clock(reels, out):
    assert "50/3 is labelled 17" in convert(reels, out).notices[0]
    windows, analysis = load_windows(out / "drawer"), load_analysis(out)
    expected = [(number, "cam_head", step) for number in range(3) for step in range(10)]
    assert [read_code(sample["observation.images.top"]) for sample in windows] == expected
    assert [read_code(frame) for frame in video_frames(out / "drawer_lerobot", 1, "top")] == expected[10:20]
    assert np.allclose(windows.at(2, 9)["action"][0], EPISODES[2].values(3, 2)[9])
    assert (windows.clock, load_dataset(out, split="train")[5]["timestamp"]) == (
        Fraction(50, 3),
        pytest.approx(0.3),
    )
    assert (list(analysis.episodes.seed), list(analysis.segments.text)) == (
        [7, 8, 9],
        ["Part 0.", "Part 1.", "Part 2."],
    )
    run_command("verify", out, "--source", reels)
    run_command("audit", out)


@pytest.mark.slow
def test_a_change_to_any_file_of_an_episode_is_seen(reels, out):
    convert(reels, out, to="arrow")
    before = dict(np.load(reels / "reel_1.npz"))  # rows 8 to 15, of the first two episodes
    before["frames"][0] = 0
    np.savez(reels / "reel_1.npz", **before)
    edit_json(reels / "index.json", lambda entries: entries["2"].update(seed=1))
    assert convert(reels, out, to="arrow").datasets[0].encoded_episodes == 1
    assert not load_windows(out).at(0, 8)["observation.images.top"].any()
    assert list(load_analysis(out).episodes.seed) == [7, 8, 1]


@pytest.mark.slow
def test_it_is_read_from_an_archive_too(reels, tmp_path, out):
    convert(reels, tmp_path / "plain")
    convert(pack(reels, tmp_path / "drawer.tar.gz"), out)
    assert policy_digests(out, "drawer") == policy_digests(tmp_path / "plain", "drawer")
