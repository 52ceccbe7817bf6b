"""What the readers and encoders give is tied to the encoding version, so that an upgrade encodes again."""

import hashlib
import io

import numpy as np
import pytest
from PIL import Image

from robomme_data.core.files import ENCODING_VERSION
from tests.fixtures.collections import WRITERS, edit_json, recordings, write_collection
from tests.fixtures.layouts import robomme_recording, write_robomme
from tests.fixtures.recording import Recording, read_code, swatch_error
from tests.running import convert, manifest, shard, video_frames
from tests.storage.folders import read_json

# If a result below changes on purpose, raise ENCODING_VERSION and record the new results under it.
GOLDEN = {
    3: {
        "native": "085305c4b34a0853",
        "converted": "085305c4b34a0853",
        "robodojo": "e10b5f03fad02460",
        "classic": "085305c4b34a0853",
        "robomme": "aea4bd01d789aa54",
    }
}


def picture(content):
    """The bytes of JPEG and PNG differ between codec releases, so this is what they decode to."""
    image = Image.open(io.BytesIO(content))
    if image.format == "PNG":
        return np.asarray(image).astype("<u2").tobytes()
    return read_code(image), swatch_error(image) < 12, image.size, list(image.quantization[0])


def result_of(dataset):
    table, content = shard(dataset.folders["arrow"], 0), hashlib.sha256()
    for field in table.schema:
        values = table[field.name].to_pylist()
        if "bytes" in str(field.type):
            values = [picture(value["bytes"]) for value in values]
        content.update(repr((field.name, str(field.type), values)).encode())
    video = read_json(dataset.folders["lerobot"] / "meta/info.json")["features"]
    frames = video_frames(dataset.folders["lerobot"], 0, dataset.cameras[0])
    episodes = manifest(dataset.folders["arrow"])["dataset"]["episodes"]
    for episode in episodes:
        del episode["content"]  # a digest of the fixture's JPEG bytes, which differ between codec releases
        del episode["collection"]
    content.update(
        repr((video, [(read_code(each), swatch_error(each) < 12) for each in frames], episodes)).encode()
    )
    return content.hexdigest()[:16]


@pytest.mark.slow
@pytest.mark.parametrize("layout", [*WRITERS, "robomme"])
def test_the_encoded_result_is_that_of_this_encoding_version(tmp_path, out, layout, monkeypatch):
    exact = Recording.values  # a sine may differ in its last bit between processors
    monkeypatch.setattr(Recording, "values", lambda *arguments: np.round(64 * exact(*arguments)) / 64)
    if layout == "robomme":
        write_robomme(source := tmp_path / "record_dataset_BinFill.h5", [robomme_recording()])
    else:
        source = write_collection(tmp_path / "c", recordings(1), layout=layout, color="mixed")
    assert result_of(convert(source, out).datasets[0]) == GOLDEN[ENCODING_VERSION][layout]


@pytest.mark.slow
def test_episodes_of_another_encoding_version_are_encoded_again(source, out):
    convert(source, out, to="arrow")
    for path in out.glob(".robomme/*/receipts/*.json"):
        edit_json(path, lambda receipt: receipt.update(encoding=ENCODING_VERSION - 1))
    assert [convert(source, out, to="arrow").datasets[0].encoded_episodes for _ in range(2)] == [3, 0]


@pytest.mark.slow
def test_episodes_of_the_first_release_are_encoded_again(format_1):
    assert convert(format_1.recall, format_1.out, overwrite=True).datasets[0].encoded_episodes == 3
