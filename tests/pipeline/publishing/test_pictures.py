"""The film strips, and the pictures of the author's text."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from robomme_data import DataError, audit, load_analysis
from robomme_data.storage.cards.pictures import list_picture_names
from robomme_data.storage.manifest import read_manifest
from tests.fixtures.collections import episode_file, recordings, write_collection
from tests.fixtures.recording import CAMERAS, read_code, swatch_error
from tests.pipeline.publishing.test_hub_loading import list_runnable_examples, stock_datasets
from tests.running import NAME, convert, digests, replace_key, shard_path, with_row
from tests.storage.folders import verify

FOLDERS = (NAME, f"{NAME}_lerobot", f"{NAME}_analysis")
PICTURES = ("assets/a b.png", "train/cue_order.JPG")


def read_strip(folder, cameras):
    """The (episode, camera, step) that each frame of the strip spells, row by row."""
    pixels = np.asarray(Image.open(folder / "film-strip.jpg"))
    rows = np.split(pixels[:-22], cameras)
    cells = [[row[:-4, left : left + 128] for left in range(0, pixels.shape[1], 132)] for row in rows]
    assert max(swatch_error(cell) for row in cells for cell in row) < 12
    return [[read_code(cell) for cell in row] for row in cells]


def space_evenly(first, last):
    return [first + (last - first) * position // 7 for position in range(8)]


def test_a_policy_strip_has_evenly_spaced_steps_of_every_camera(recall):
    steps = space_evenly(0, recall.episodes[0].rows - 1)
    for name in FOLDERS[:2]:
        assert read_strip(recall.out / name, 4) == [
            [(0, camera, step) for step in steps] for camera in CAMERAS
        ]
        assert "](film-strip.jpg)" in (recall.out / name / "README.md").read_text()


@pytest.mark.slow
def test_a_strip_shows_the_video_demonstration_only_if_the_folder_has_it(robomme, out):
    convert(robomme.source, out, to="lerobot,lerobot-v21")
    last = robomme.episodes[0].captures - 1
    for suffix, first in (("_lerobot", 0), ("_lerobot_v21", 4)):
        front, _ = read_strip(out / f"VideoUnmask{suffix}", 2)
        assert [step for _, _, step in front] == space_evenly(first, last)


@pytest.mark.slow
def test_the_analysis_strip_shows_a_short_late_cue_and_the_first_recall_step(tmp_path, out):
    episodes = recordings(1, cameras=CAMERAS, captures=200, cue=range(10, 13))
    convert(write_collection(tmp_path / "c", episodes), out, to="arrow")
    [head] = read_strip(out / FOLDERS[2], 1)
    steps = [step for _, _, step in head]
    assert len(steps) == 8
    assert {11, load_analysis(out).episodes["recall_start"][0]} <= set(steps)
    assert 11 not in [step for _, _, step in read_strip(out / NAME, 4)[0]]


@pytest.mark.slow
def test_a_frame_of_the_strip_that_does_not_decode_is_named_in_its_source(tmp_path, out):
    source = write_collection(tmp_path / NAME, recordings(1))
    hollow = with_row(2, lambda frame: frame[:700] + b"\xff\xd9")
    replace_key(episode_file(source, 0), "vision/cam_head/colors", hollow)
    with pytest.raises(DataError, match=r"episode_0000000\.hdf5: cam_head, frame 2: .*does not decode"):
        convert(source, out, to="arrow")


@pytest.mark.slow
def test_a_frame_that_was_damaged_without_a_new_date_is_reported_and_repaired(small, out):
    convert(small.source, out, to="arrow")
    whole = digests(out)
    path = shard_path(out / NAME, 0)
    path.write_bytes(path.read_bytes().replace(b"\xff\xd8\xff", b"\0\0\0"))
    os.utime(path, (0, 0))
    with pytest.raises(DataError, match=r"episode-000000\.arrow: cannot be read.*--overwrite"):
        convert(small.source, out, to="arrow")
    convert(small.source, out, to="arrow", overwrite=True)
    assert digests(out) == whole


def test_every_way_to_show_a_picture_is_found_and_nothing_else():
    text = """![a](./a%20b.png "title") ![b][ref] <img width=3 src='figures/c.png?raw=true'> [link](d.png)
`![](e.png)` ![](https://example.org/f.png) ![](data:image/png;base64,AA) <!-- <img src="g.png"> -->

| x |
|---|
| ![](h.png) |

```
![](i.png)
```

[ref]: <b 2.jpg>
"""
    assert list_picture_names(text) == ["a b.png", "b 2.jpg", "figures/c.png", "h.png"]


@pytest.fixture
def card(tmp_path):
    """A text with two pictures, whose paths could mislead `datasets` and the leak scan."""
    for name in PICTURES:
        (tmp_path / "text" / name).parent.mkdir(parents=True)
        Image.new("RGB", (9, 9), "red").save(tmp_path / "text" / name)
    (tmp_path / "text/about.md").write_text(f'![](assets/a%20b.png)\n\n<img src="{PICTURES[1]}">')
    return tmp_path / "text/about.md"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing.png", "cannot be read"),
        ("../outside.png", "not under the text's folder"),
        ("/outside.png", "not under the text's folder"),
        ("link.png", "is a link that leaves"),
        ("about.md", "does not end in"),
        ("text.png", "is not a picture"),
        (".git/a.png", "hidden name"),
        ("Data/a.png", "uses the name 'Data'"),
        ("film-strip.jpg", "uses the name"),
    ],
)
def test_a_picture_that_cannot_be_copied_is_refused_before_any_work(small, out, card, name, cause):
    Image.new("RGB", (9, 9)).save("outside.png")
    card.with_name("link.png").symlink_to(Path("outside.png").absolute())
    card.with_name("text.png").write_text("secret")
    card.write_text(f"![]({name})")
    with pytest.raises(DataError, match=rf"about\.md: the picture '{name}' .*{cause}"):
        convert(small.source, out, card=card)
    assert not out.exists()


@pytest.mark.slow
def test_pictures_come_stay_and_go_with_the_text_and_change_no_data(small, out, card):
    convert(small.source, out)
    without = digests(out)
    fingerprints = [read_manifest(out / name).fingerprint for name in FOLDERS]
    assert convert(small.source, out, card=card).images == 0
    for folder in FOLDERS:
        for name in PICTURES:
            assert (out / folder / name).read_bytes() == (card.parent / name).read_bytes()
    assert [read_manifest(out / name).fingerprint for name in FOLDERS] == fingerprints
    assert not verify(out, small.source).problems
    assert audit(out).ok

    with_pictures = digests(out)
    shutil.rmtree(card.parent)
    (out / NAME / PICTURES[0]).unlink()
    assert not [notice for notice in convert(small.source, out).notices if "--card" in notice]
    assert digests(out) == with_pictures
    for folder in FOLDERS:
        (out / folder / PICTURES[0]).unlink()
    assert any(PICTURES[0] in notice for notice in convert(small.source, out).notices)

    Path("empty.md").touch()
    convert(small.source, out, card="empty.md")
    assert digests(out) == without


@pytest.mark.slow
@pytest.mark.lerobot
def test_pictures_are_uploaded_and_disturb_no_reader(small, out, card, hub, publish, client, user):
    convert(small.source, out, card=card)
    publish(out, with_analysis=True)
    for folder in FOLDERS:
        files = hub.repos[f"{user}/{folder}"].files()
        for name in (*PICTURES, "film-strip.jpg"):
            assert files[name] == (out / folder / name).read_bytes()
        code = "".join(list_runnable_examples(files["README.md"].decode()))
        client(lambda code=code: stock_datasets() and exec(code, {}))
    rows = sum(episode.rows for episode in small.episodes)
    for source in (f"{user}/{NAME}", f"out/{NAME}", f"out/{NAME}_lerobot"):
        assert client(lambda source=source: stock_datasets().load_dataset(source).num_rows) == {"train": rows}


@pytest.mark.slow
def test_the_leak_scan_reads_a_pictures_comments_and_not_its_pixels(small, out, card, publish):
    subtask = "Place the red block on the left yellow pad."
    Image.frombytes("L", (len(subtask), 1), subtask.encode()).save(
        card.parent / PICTURES[0], compress_level=0
    )
    convert(small.source, out, to="arrow", card=card)
    publish(out, dry_run=True)
    comments = PngInfo()
    comments.add_text("Comment", subtask, zip=True)
    Image.new("RGB", (9, 9)).save(card.parent / PICTURES[0], pnginfo=comments)
    convert(small.source, out, to="arrow", card=card)
    with pytest.raises(DataError, match=r"a b\.png: holds the annotation text"):
        publish(out, dry_run=True)
