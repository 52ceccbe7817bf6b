"""Datasets that LeRobot's own writer made: v2.1 by release 0.3.3, and v3.0 by the newest.

And datasets that were edited at random, beside what LeRobot's own reader makes of them.
"""

import random
import shutil
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import version

import numpy as np
import pytest

from robomme_data import DataError, load_analysis, verify
from tests.consumers.items import pixels
from tests.fixtures.lerobot import CAMERAS, Take, takes, write_lerobot
from tests.fixtures.recording import read_code
from tests.running import convert, images, run_command, shard
from tests.sources.lerobot_edits import EDITS, TOP, Editable
from tests.sources.test_lerobot import assert_every_row_is_right

pytestmark = pytest.mark.lerobot

LeRobotDataset = pytest.importorskip(
    "lerobot.datasets.lerobot_dataset", reason="needs lerobot"
).LeRobotDataset
WRITES_V21 = version("lerobot").startswith("0.3")


@pytest.mark.oldest
@pytest.mark.parametrize("kind", ["av1", "h264", "image"])
def test_every_row_is_right(tmp_path, out, kind):
    picture = {
        "dtype": "image" if kind == "image" else "video",
        "shape": (96, 128, 3),
        "names": ["height", "width", "channels"],
    }
    features = dict.fromkeys(CAMERAS, picture) | {
        "subtask": {"dtype": "string", "shape": (1,), "names": None}
    }
    features |= {
        key: {"dtype": "float32", "shape": (3,), "names": None} for key in ("observation.state", "action")
    }
    options = {}
    if kind == "h264" and WRITES_V21:
        pytest.skip("its writer has no choice of codec")
    if kind == "h264":
        from lerobot.configs.video import RGBEncoderConfig

        options = {"rgb_encoder": RGBEncoderConfig(vcodec="h264", g=4, crf=20)}
    source = tmp_path / "drawer"
    dataset = LeRobotDataset.create(
        "user/drawer", 30, {key: dict(each) for key, each in features.items()}, root=source, **options
    )
    for take in takes():
        for step in range(take.length):
            row = {key: take.recording.frame(camera, step) for key, camera in CAMERAS.items()}
            row |= {"observation.state": take.vectors(3, 1)[step], "action": take.vectors(3, 2)[step]}
            row["subtask"] = "reach" if step < 4 else "pull"
            dataset.add_frame(row, take.task) if WRITES_V21 else dataset.add_frame(row | {"task": take.task})
        dataset.save_episode(**{} if WRITES_V21 else {"parallel_encoding": False})
    if not WRITES_V21:
        dataset.finalize()
        assert len(list(source.rglob("*.mp4"))) == (0 if kind == "image" else 2)  # joined

    convert(source, out)
    assert_every_row_is_right(out / "drawer", takes())
    assert np.array_equal(load_analysis(out).segments.stop, [4, 9, 4, 10, 4, 11])
    run_command("verify", out, "--source", source)


def write_sound_dataset(root):
    """Three videos, of three episodes, three and one. Some lengths are equal, so they tell nothing apart."""
    episodes = [Take(number, length) for number, length in enumerate([6, 6, 5, 6, 7, 5, 6])]
    return write_lerobot(root, episodes, cameras={TOP: "cam_head"}, per_file=3)


def edit_at_random(sound, root, rng, edits):
    dataset = Editable(shutil.copytree(sound, root))
    for edit in edits:
        edit(dataset, rng)
    dataset.save()
    return root


def frames_of_lerobot(root):
    """By episode, the (episode, step) that each row's frame spells. None for a row on which it fails."""
    frames = defaultdict(list)
    try:
        dataset = LeRobotDataset("user/drawer", root, video_backend="pyav")
    except Exception:
        return frames
    for row, number in enumerate(dataset.hf_dataset["episode_index"]):
        try:
            frames[int(number)].append(read_code(pixels(dataset[row][TOP]))[::2])
        except Exception:
            frames[int(number)].append(None)
    return frames


def frames_of_ours(root, out):
    """The same, without the episodes that are refused."""
    with suppress(DataError):
        convert(root, out, to="arrow", skip_bad=True, name="drawer")
        return {
            number: [read_code(frame)[::2] for frame in images(shard(out / "drawer", index), "top")]
            for index, number in enumerate(load_analysis(out).episodes.source_episode)
        }
    return {}


def judge(number, ours, theirs):
    """Name what became of one episode. A name in capitals breaks the rule."""
    if ours and any(episode != number for episode, _ in ours):
        return "GAVE ANOTHER EPISODE'S FRAME"
    if not theirs or None in theirs:
        return "read, where LeRobot fails" if ours else "refused, where LeRobot fails"
    if any(episode != number for episode, _ in theirs):
        return "read, where LeRobot mixes episodes" if ours else "refused, where LeRobot mixes episodes"
    if not ours:
        return "REFUSED WHAT LEROBOT READS"
    return "the same frames" if ours == theirs else "GAVE OTHER FRAMES"


def judge_all(root, out):
    ours, theirs = frames_of_ours(root, out), frames_of_lerobot(root)
    return {number: judge(number, ours.get(number), theirs.get(number)) for number in {*ours, *theirs}}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return write_sound_dataset(tmp_path_factory.mktemp("sound") / "drawer")


@pytest.mark.skipif(WRITES_V21, reason="needs lerobot 0.7")
@pytest.mark.parametrize("seed", range(2 * len(EDITS)))
def test_each_row_of_an_edited_dataset_gets_the_frame_that_lerobot_gives(sound, tmp_path, out, seed):
    root = edit_at_random(sound, tmp_path / "drawer", random.Random(seed), [EDITS[seed % len(EDITS)]])
    verdicts = judge_all(root, out)
    assert verdicts
    assert {number: verdict for number, verdict in verdicts.items() if verdict.isupper()} == {}
    if out.exists():
        with ThreadPoolExecutor(1) as executor:
            assert verify(out, root, executor=executor).problems == []
