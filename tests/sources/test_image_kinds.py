"""Whatever kind of image a frame is, every reader gives the same RGB picture."""

import datasets
import numpy as np
import pytest
from PIL import Image

from robomme_data import DataError, load_dataset, load_windows
from tests.fixtures.collections import episode_file, recordings, write_collection
from tests.fixtures.layouts import replace_buffers
from tests.fixtures.recording import Recording, encoded, jpeg, marked
from tests.running import NAME, convert, image_bytes, run_command, shard, video_frames

HEAD, COLUMN, DEPTH = "vision/cam_head/colors", "observation.images.cam_head", "vision/cam_head/depths"
FRAMES = [Recording().frame("cam_head", step) for step in range(20)]


def exif(orientation, endian=">"):
    tags = Image.Exif()
    tags[0x0112], tags.endian = orientation, endian
    return tags.tobytes()


def with_app1(content, payload):
    return content[:20] + b"\xff\xe1" + (len(payload) + 2).to_bytes(2, "big") + payload + content[20:]


def as_jpeg(mode="RGB", **options):
    return lambda pixels: encoded(Image.fromarray(pixels).convert(mode), "JPEG", quality=95, **options)


def as_png(mode="RGB", **options):
    return lambda pixels: encoded(Image.fromarray(pixels).convert(mode), "PNG", **options)


def gray(pixels):
    return np.asarray(Image.fromarray(pixels).convert("L").convert("RGB"))


XMP = b'http://ns.adobe.com/xap/1.0/\0<rdf:Description tiff:Orientation="3"/>'
KINDS = {
    "plain jpeg": as_jpeg(),
    "gray jpeg": as_jpeg("L"),
    "cmyk jpeg": as_jpeg("CMYK"),
    "4:4:4 jpeg": as_jpeg(subsampling=0),
    "4:2:2 jpeg": as_jpeg(subsampling=1),
    "progressive jpeg": as_jpeg(progressive=True),
    "upside-down jpeg": as_jpeg(exif=exif(3)),
    "sideways jpeg": as_jpeg(exif=exif(6, "<")),
    "gray sideways jpeg": as_jpeg("L", exif=exif(8)),
    "xmp jpeg": lambda pixels: with_app1(jpeg(pixels), XMP),
    "gray png": as_png("L"),
    "gray png with alpha": as_png("LA"),
    "gray 16-bit png": lambda pixels: encoded(gray(pixels)[..., 0].astype("u2") * 257, "PNG"),
    "palette png": lambda pixels: encoded(
        Image.fromarray(pixels).quantize(), "PNG", transparency=b"\x80\x40"
    ),
    "rgba png": as_png("RGBA"),
    "sideways png": as_png(exif=exif(6)),
}


@pytest.fixture
def single(tmp_path):
    return write_collection(tmp_path / "c", recordings(1), signed=False, color="standard", video=True)


def centres(picture):
    """Of the frame's cells, away from the edges that compression blurs."""
    return np.asarray(picture)[4::8, 4::8].astype(int)


@pytest.mark.slow
@pytest.mark.parametrize("first", ["plain jpeg", "gray sideways jpeg", "palette png"])
@pytest.mark.parametrize("colors", ["standard", "marked", "swapped"])
def test_every_reader_gives_the_stored_picture_in_rgb(single, out, monkeypatch, colors, first):
    kinds = [first, *KINDS, *["plain jpeg"] * 20][:20]
    buffers = [
        KINDS[kind](frame[..., ::-1].copy() if colors == "swapped" and "gray" not in kind else frame)
        for kind, frame in zip(kinds, FRAMES, strict=True)
    ]
    if colors == "marked":
        buffers = [marked(each) if each.startswith(b"\xff\xd8") else each for each in buffers]
    replace_buffers(episode_file(single, 0), HEAD, buffers)
    convert(single, out, color_order="bgr" if colors == "swapped" else "rgb")

    monkeypatch.chdir(out)
    stock = datasets.load_dataset(NAME, cache_dir=out.parent / "cache")["train"]
    ours, windows = load_dataset(out, split="train"), load_windows(out / NAME)
    video = video_frames(out / f"{NAME}_lerobot", 0)
    for step, kind in enumerate(kinds):
        picture = windows[step][COLUMN]
        expected = centres(gray(FRAMES[step]) if "gray" in kind else FRAMES[step])
        assert np.abs(centres(picture) - expected).max() <= (12 if "jpeg" in kind else 0), kind
        assert np.abs(centres(video[step]) - expected).max() <= 24, kind
        for rows in (stock, ours):
            np.testing.assert_array_equal(rows[step][COLUMN], picture, kind)


@pytest.mark.slow
def test_verify_accepts_every_kind(single, out):
    buffers = [encode(frame) for encode, frame in zip([*KINDS.values()] * 2, FRAMES, strict=False)]
    replace_buffers(episode_file(single, 0), HEAD, [buffer + b"tail" for buffer in buffers])
    convert(single, out)
    run_command("verify", out, "--source", single)


def test_a_true_color_jpeg_is_never_encoded_again(single, out):
    copied = [
        as_jpeg(subsampling=0),
        as_jpeg(progressive=True),
        as_jpeg(exif=exif(1)),
        as_jpeg(exif=exif(1, "<")),
    ]
    kept = [encode(frame) for encode, frame in zip(copied * 5, FRAMES, strict=True)]
    replace_buffers(episode_file(single, 0), HEAD, [*kept[:-1], as_jpeg(exif=exif(3))(FRAMES[-1])])
    convert(single, out, to="arrow")
    assert image_bytes(shard(out / NAME, 0)) == [*kept[:-1], as_jpeg()(FRAMES[-1])]


@pytest.mark.slow
@pytest.mark.parametrize("container", ["strings", "vlen", "rows"])
def test_bytes_after_an_images_end_are_dropped(single, tmp_path, out, container):
    buffers = [jpeg(frame) if step % 2 else encoded(frame, "PNG") for step, frame in enumerate(FRAMES)]
    replace_buffers(episode_file(single, 0), HEAD, buffers)
    convert(single, tmp_path / "clean", to="arrow")
    tails = [b"\n", b"\xff" * 7, b"\0\0 stale \xff\xd9 bytes", b"    ", b"\xff\xd8\xff"] * 4
    replace_buffers(episode_file(single, 0), HEAD, list(map(bytes.__add__, buffers, tails)), container)
    convert(single, out)
    assert image_bytes(shard(out / NAME, 0)) == image_bytes(shard(tmp_path / "clean" / NAME, 0))


def test_a_thumbnails_end_does_not_hide_a_cut(single, out):
    buffers = [with_app1(jpeg(frame), b"Exif\0\0" + jpeg(frame[:8, :8])) for frame in FRAMES]
    buffers[5] = buffers[5][:-20]
    replace_buffers(episode_file(single, 0), HEAD, buffers)
    with pytest.raises(DataError, match="frame 5: the JPEG is cut short"):
        convert(single, out, to="arrow")


@pytest.mark.slow
@pytest.mark.parametrize(("container", "dtype"), [("strings", "u2"), ("vlen", "u2"), ("rows", "u1")])
def test_png_depth_is_read_without_loss(single, out, container, dtype):
    depth = np.random.default_rng(0).integers(0, 1 << 16, (20, 24, 32)).astype(dtype)
    replace_buffers(episode_file(single, 0), DEPTH, [encoded(each, "PNG") for each in depth], container)
    convert(single, out, to="arrow")
    rows = load_dataset(out, split="train")
    np.testing.assert_array_equal([np.array(row["observation.depth.cam_head"]) for row in rows], depth)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "image", "cause"),
    [
        (0, as_jpeg("L")(FRAMES[0]), "must be a gray PNG"),
        (7, as_png()(FRAMES[0]), "must be a gray PNG"),
        (7, as_png("L")(FRAMES[0][:8]), "is 64x8, not 64x48"),
        (7, as_png("L")(FRAMES[0])[:-30], "cut short"),
    ],
    ids=["jpeg", "color", "size", "cut"],
)
def test_depth_that_is_no_whole_gray_png_is_refused(single, out, step, image, cause):
    buffers = [as_png("L")(frame) for frame in FRAMES]
    buffers[step] = image
    replace_buffers(episode_file(single, 0), DEPTH, buffers)
    with pytest.raises(DataError, match=f"{DEPTH}: frame {step}: .*{cause}"):
        convert(single, out, to="arrow")
