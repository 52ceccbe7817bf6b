import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

from robomme_data import load_analysis
from robomme_data.auditing.checks.tiles import check_labelled_colors, find_hues, read_tiles
from robomme_data.core.annotations import Annotations, Segment
from robomme_data.core.tasks.spec import find_built_in_spec
from tests.auditing.generator import COLORS, ORDERS, RECALL_SPEC, convert_swapped, fair_episodes
from tests.fixtures.recording import CUE_TEXT, jpeg
from tests.running import NAME, convert

HUES = find_hues(COLORS)
MATERIALS = {"red": (0.9, 0.12, 0.1), "green": (0.15, 0.75, 0.25), "blue": (0.12, 0.3, 0.9)}


def rendered(seed, order, *, closes=3, pan=0):
    """Six frames under uneven, tinted light: small slanted tiles, larger blocks, a moving arm, and noise."""
    rng = np.random.default_rng(seed)
    left, top, side = rng.integers(30, 190), rng.integers(10, 60), rng.integers(9, 30)
    layout, slant, shutter = rng.permutation(COLORS), rng.uniform(-0.25, 0.25), rng.integers(20, 200)
    light = np.linspace(*rng.uniform(0.45, 1.25, 2), 320)[:, None] * rng.uniform(0.88, 1, 3)
    paint = {name: tuple(int(255 * level**0.6) for level in color) for name, color in MATERIALS.items()}
    frames = []
    for step in range(6):
        image = Image.new("RGB", (320, 240), (205, 170, 125) if seed % 2 else (235, 235, 235))
        pen = ImageDraw.Draw(image)
        for place, (tile, block) in enumerate(zip(order, layout, strict=True)):
            x, y = left + 1.3 * side * place, top + 20 + slant * 1.3 * side * place
            pen.rectangle((x, y, x + side, y + side), paint[tile] if step < closes else (shutter,) * 3)
            x = 70 + 60 * place + pan * step
            pen.rectangle((x, 160, x + 32, 192), paint[block])
        pen.line((20, 240, 60 + 9 * step, 170), (60, 60, 70), 16)
        pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(0.7))) * light + rng.normal(
            0, 3, (240, 320, 1)
        )
        frames.append(Image.open(io.BytesIO(jpeg(pixels.clip(0, 255).astype(np.uint8), quality=70))))
    return np.stack(frames)


@pytest.mark.parametrize("seed", range(18))
def test_tiles_are_read_whatever_their_place_and_light(seed):
    reading = read_tiles(rendered(seed, ORDERS[seed % 6], closes=1 + seed % 5), HUES)
    assert (reading.order, reading.frame) == (ORDERS[seed % 6], 1 + seed % 5)


@pytest.mark.parametrize("pan", [0, 5, 20])
def test_blocks_that_stay_or_move_are_not_taken_for_tiles(pan):
    assert read_tiles(rendered(1, COLORS, closes=0, pan=pan), HUES) is None


def test_only_colours_with_a_hue_can_be_read():
    assert find_hues(["Yellow", "purple"])
    assert [find_hues(names) for names in (["cube", "ball"], ["red", "gray"], ["red", "maroon"])] == [
        None
    ] * 3


def test_each_camera_gets_a_verdict(recall):
    table = load_analysis(recall.out).cue_pixels()
    head, others = table[table["camera"] == "cam_head"], table[table["camera"] != "cam_head"]
    assert head["seen"].tolist() == [episode.cue_order for episode in recall.episodes]
    assert (set(head["verdict"]), set(head["shutter_frame"])) == ({"agrees"}, {4})
    assert set(others["verdict"]) == {"undecided"}


@pytest.mark.parametrize("to", ["arrow", "lerobot"])
def test_swapped_frames_are_noticed_and_the_other_order_repairs_them(tmp_path, to):
    analysis = load_analysis(convert_swapped(tmp_path, fair_episodes(0, 6), to), task_spec=RECALL_SPEC)
    assert set(analysis.cue_pixels()["verdict"]) == {"exchanged"}
    convert(tmp_path / "source", tmp_path / "out", to="lerobot", color_order="bgr", overwrite=True)
    assert set(load_analysis(tmp_path / "out").cue_pixels()["verdict"]) == {"agrees"}


def checked(frames, label, *, task=NAME, cue_text=CUE_TEXT):
    """`frames` holds six frames of each camera."""
    segments = [Segment(0, 3, cue_text), Segment(3, 5, "Clean up."), Segment(5, 6, "Place the red block.")]
    annotations = Annotations(scene={"cue_order": list(label)}, segments=segments)
    return check_labelled_colors(
        find_built_in_spec(task, "RMBench"),
        annotations,
        6,
        list(frames),
        lambda camera, step: frames[camera][step],
    )


@pytest.mark.parametrize("order", ORDERS)
def test_the_labels_tell_right_frames_from_swapped_ones(order):
    frames = rendered(0, order)
    assert checked({"cam_head": frames}, order) == "agrees"
    assert checked({"cam_head": frames[..., ::-1]}, order) == "exchanged"


def test_the_labels_decide_nothing_where_they_cannot():
    frames, unreadable = rendered(0, COLORS), {"cam_head": None}
    assert checked({"cam_head": frames}, ("green", "red", "blue")) == "undecided"
    assert checked({"cam_head": rendered(0, COLORS, closes=0)}, COLORS) == "undecided"
    assert checked({"cam_third_view": frames[:, :, ::-1]}, COLORS) == "undecided"  # seen from behind
    assert checked(unreadable, ("red", "pink", "blue")) == "undecided"
    assert checked(unreadable, COLORS, cue_text="Wait.") == "undecided"
    assert checked(unreadable, COLORS, task="put_back_block") == "undecided"
