"""A folder that a later conversion left behind does not go up."""

import shutil
from dataclasses import dataclass

import pytest

from robomme_data import DataError
from tests.fixtures.collections import edit_json, recordings, write_collection
from tests.fixtures.recording import Recording
from tests.running import NAME, convert

pytestmark = pytest.mark.slow


@dataclass(frozen=True)
class OtherFrames(Recording):
    def frame(self, camera, step):
        return super().frame(camera, step)[:, ::-1]


CHANGES = {
    "other frames": ([OtherFrames()], "bgr"),
    "colour order": ([Recording()], "rgb"),
    "other instructions": ([Recording(instruction="Do something else.")], "bgr"),
}


@pytest.mark.parametrize("difference", CHANGES)
def test_a_stale_policy_folder_is_refused_however_it_is_named(tmp_path, out, hub, publish, difference):
    episodes, order = CHANGES[difference]
    convert(
        write_collection(tmp_path / "a", recordings(1), color="standard", sidecars=False),
        out,
        name=NAME,
        to="lerobot",
        color_order="bgr",
    )
    source = write_collection(tmp_path / "b", episodes, color="standard", sidecars=False)
    convert(source, tmp_path / "later", name=NAME, to="arrow", color_order=order)
    stale = (out / f"{NAME}_lerobot").rename(tmp_path / "later" / f"{NAME}_lerobot")

    def assert_refused():
        for path in (stale.parent, stale):
            with pytest.raises(DataError, match=difference):
                publish(path)
        assert not hub.requests

    assert_refused()
    assert publish(stale.with_name(NAME), dry_run=True).repositories
    shutil.rmtree(stale.with_name(f"{NAME}_analysis"))
    assert_refused()


@pytest.mark.parametrize("change", ["segments", "memory class"])
def test_so_is_a_labelled_folder_with_earlier_labels(source, out, tmp_path, hub, publish, change):
    spec = tmp_path / "spec.toml"
    spec.write_text(f'name = "{NAME}"\nsuite = "M(n)"')
    convert(source, out, to="arrow", cameras="cam_head", preset="mem0", task_spec=spec)
    if change == "segments":
        edit_json(
            source / "language_annotation.json", lambda content: content.update(episode_1=[["Other.", 22]])
        )
    else:
        spec.write_text(f'name = "{NAME}"\nsuite = "M(1)"')
    convert(source, tmp_path / "later", to="arrow", cameras="cam_head", task_spec=spec)
    stale = (out / f"{NAME}_mem0_labelled").rename(tmp_path / "later" / f"{NAME}_mem0_labelled")
    for path in (stale.parent, stale):
        with pytest.raises(DataError, match="_mem0_labelled: holds other subtask labels"):
            publish(path, with_analysis=True)
    assert not hub.requests
