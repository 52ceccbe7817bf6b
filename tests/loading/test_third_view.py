"""The notice that RMBench's evaluator does not send its recordings' front camera."""

import h5py
import pytest

from robomme_data import FrameSamp, load_windows
from tests.fixtures.collections import episode_file, recordings, write_collection
from tests.fixtures.recording import CAMERAS
from tests.running import NAME, convert

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("folder", [NAME, f"{NAME}_lerobot"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cameras": [], "history_cameras": ["cam_third_view"]},
        {"camera_names": {"cam_third_view": "low"}, "cameras": ["low"]},
    ],
    ids=repr,
)
def test_samples_with_that_camera_get_a_notice(recall, folder, options):
    with pytest.warns(UserWarning, match="does not send that camera") as caught:
        assert load_windows(recall.out / folder, FrameSamp(2), **options)[0]
    assert [each.filename for each in caught] == [__file__]


def test_other_samples_get_none(recall, robomme):
    load_windows(recall.out, FrameSamp(2), cameras=CAMERAS[:3])
    load_windows(recall.out, FrameSamp(2), index_only=True)
    load_windows(robomme.out, camera_names={"front": "cam_third_view"})


def test_the_observers_view_under_that_name_gets_none(tmp_path, out):
    source = write_collection(tmp_path / "source", recordings(1, cameras=CAMERAS))
    with h5py.File(episode_file(source, 0), "r+") as file:
        del file["vision/cam_third_view/intrinsic_matrix"], file["vision/cam_third_view/extrinsics_matrix"]
    convert(source, out, to="arrow")
    assert "observation.images.cam_third_view" in load_windows(out)[0]
