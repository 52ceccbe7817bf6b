import json

import numpy as np
import pytest
from PIL import Image

from tests.fixtures.collections import episode_file, recordings, write_collection
from tests.fixtures.recording import read_code, swatch_error
from tests.running import NAME, convert, digests, replace_key, run_command, with_row


def inspected(*arguments):
    return json.loads(run_command("inspect", *arguments, "--json").stdout)["datasets"][0]


def test_a_source_is_described_and_left_alone(tmp_path):
    source = write_collection(tmp_path / "c", layout="classic", video=True)
    before = digests(tmp_path)
    text = run_command("inspect", source).stdout
    for fact in (
        NAME,
        "classic",
        "3, of 20 to 22 rows",
        "cam_head 64x48",
        "sim 50/3",
        "bgr in 3 episodes (video): frame 0 differs",
    ):
        assert fact in text
    assert digests(tmp_path) == before


@pytest.mark.slow
def test_the_forecast_for_a_source_is_what_its_output_holds(tmp_path, out):
    source = write_collection(tmp_path / "c", recordings(2, size=(240, 320), captures=60))
    forecast = inspected(source)
    convert(source, out)
    actual = inspected(out)
    for key in ("name", "lengths", "features", "clocks", "layouts"):
        assert forecast[key] == actual[key]
    assert forecast["fields"]["scene_info.json"] == "analysis"
    assert actual["fields"]["vision/cam_head/colors"] == "observation.images.cam_head"
    assert 0.8 < forecast["sizes"]["arrow"] / actual["sizes"]["arrow"] < 1.2


def test_faults_are_listed_and_fail_the_command(source):
    replace_key(episode_file(source, 1), "vision/cam_head/colors", with_row(7, b""))
    assert "frame 7: the frame is empty" in run_command("inspect", source, "--every-frame", expect=1).stderr


def test_the_contact_sheet_shows_true_colors_and_replaces_only_its_own(recall, tmp_path):
    for path in (write_collection(tmp_path / "c", layout="classic"), recall.out / f"{NAME}_lerobot"):
        run_command("inspect", path, "--preview", "sheet.png")
        first = np.asarray(Image.open("sheet.png").crop((6, 24, 246, 204)).resize((64, 48), Image.NEAREST))
        assert (read_code(first), swatch_error(first) <= 6) == ((0, "cam_head", 0), True)
    Image.new("RGB", (4, 4)).save("photo.png")
    assert (
        "was not written by robomme-data"
        in run_command("inspect", recall.out, "--preview", "photo.png", expect=1).stderr
    )
