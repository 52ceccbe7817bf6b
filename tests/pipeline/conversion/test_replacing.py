"""What a later conversion may replace, and what becomes of the folders that it leaves behind."""

import errno
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from robomme_data import DataError
from robomme_data.pipeline.verification.verify import verify
from tests.fixtures.collections import edit_json, episode_file, recordings, write_collection
from tests.fixtures.recording import Recording
from tests.running import NAME, convert, digests, replace_key, shard_path, video_path, with_row
from tests.storage.folders import EVERY_FOLDER

pytestmark = pytest.mark.slow


def verification(path):
    with ThreadPoolExecutor(1) as executor:
        return "\n".join(map(str, verify(path, executor=executor).problems))


def swap_two_frames(source):
    replace_key(
        episode_file(source, 1), "vision/cam_head/colors", lambda rows: rows[[0, 2, 1, *range(3, len(rows))]]
    )
    return {}


def reword(source):
    replace_key(episode_file(source, 1), "instructions", lambda _: '["Other words."]')
    return {}


def relabel(source):
    edit_json(
        source / "language_annotation.json", lambda content: content["episode_1"][1].__setitem__(0, "Other.")
    )
    return {}


def mend_colors(source):
    (source / "scene_info.json").unlink()  # its labels would refuse the order
    return {"color_order": "rgb", "overwrite": True}


@pytest.mark.parametrize(
    ("change", "to"),
    [(swap_two_frames, "arrow"), (mend_colors, "lerobot"), (reword, "lerobot"), (relabel, "arrow")],
)
def test_a_rerun_updates_every_sibling_that_exists(tmp_path, out, change, to):
    source = write_collection(tmp_path / "c", recordings(2, cameras=("cam_head",)), color="swapped")
    convert(source, out, **EVERY_FOLDER)
    before, options = digests(out), change(source)
    convert(source, out, to=to, **options)
    convert(source, tmp_path / "fresh", **EVERY_FOLDER, **options)
    assert before != digests(out) == digests(tmp_path / "fresh")
    assert verification(out) == ""


@pytest.mark.parametrize("to", ["arrow", "lerobot"])
def test_a_sibling_that_a_rerun_does_not_name_keeps_its_codec(tmp_path, out, to):
    source = write_collection(tmp_path / "c", recordings(1), container="raw")
    codecs = {"arrow": {"image_codec": "raw"}, "lerobot": {"crf": 35}}
    convert(source, out, **codecs["arrow"], **codecs["lerobot"])
    write_collection(source, recordings(2), container="raw")
    convert(source, out, to=to, **codecs[to])
    convert(source, tmp_path / "fresh", **codecs["arrow"], **codecs["lerobot"])
    assert digests(out) == digests(tmp_path / "fresh")


def test_a_damaged_shard_is_checked_before_it_is_renumbered(source, tmp_path, out):
    aside = episode_file(source, 0).rename(tmp_path / "aside")
    convert(source, out)
    path = shard_path(out / NAME, 1)
    status, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    aside.rename(episode_file(source, 0))
    assert convert(source, out).datasets[0].encoded_episodes == 2
    convert(source, tmp_path / "fresh")
    assert digests(out) == digests(tmp_path / "fresh")


def fewer_episodes(tmp_path):
    return write_collection(tmp_path / "tuesday", recordings(1))


def like_episodes_of_other_content(tmp_path):
    root = write_collection(tmp_path / "tuesday")
    replace_key(episode_file(root, 1), "action/left_ee_joint_states", with_row(3, 0.5))
    return root


def one_file(tmp_path):
    return episode_file(tmp_path / "collection", 1)


@pytest.mark.parametrize(
    ("other", "lost"),
    [
        (fewer_episodes, ".robomme"),
        (like_episodes_of_other_content, None),
        (like_episodes_of_other_content, f"{NAME}_analysis"),
        (one_file, f"{NAME}_analysis"),
    ],
)
def test_another_source_needs_overwrite(converted, other, lost):
    _, out = converted(to="arrow")
    if lost:
        shutil.rmtree(out / lost)
    before, second = digests(out), other(out.parent)
    with pytest.raises(DataError, match=r"holds \d episodes? that .* does not give.* Pass --overwrite"):
        convert(second, out, to="arrow")
    assert digests(out) == before
    convert(second, out, to="arrow", overwrite=True)
    assert digests(out) != before


def test_another_source_may_add_episodes(source, tmp_path, out):
    convert(episode_file(source, 1), out, to="arrow")
    larger = write_collection(tmp_path / "larger", recordings(4))
    assert convert(larger, out, to="arrow").datasets[0].encoded_episodes == 3


def test_another_task_of_the_same_tree_needs_overwrite(tmp_path, out):
    for task, captures in (("a", 21), ("b", 22)):
        write_collection(tmp_path / "tree" / task, [Recording(0, captures, instruction=task)], sidecars=False)
    convert(tmp_path / "tree", out, task="a", name="one", to="arrow")
    with pytest.raises(DataError, match="Pass --overwrite"):
        convert(tmp_path / "tree", out, task="b", name="one", to="arrow")


def append_to(name):
    def edit(out):
        with (out / name).open("a") as file:
            file.write("\n")
        return out / name

    return edit


def edit_modality(out):
    edit_json(path := out / f"{NAME}_groot/meta/modality.json", lambda content: content.pop("video"))
    return path


def replace_file(folder, find):
    def edit(out):
        return shutil.copy(find(out / folder, 1), find(out / folder, 0))

    return edit


@pytest.mark.parametrize(
    "edit",
    [
        edit_modality,
        append_to(f"{NAME}_lerobot_v21/meta/tasks.jsonl"),
        append_to(f"{NAME}_analysis/provenance.json"),
        replace_file(NAME, shard_path),
        replace_file(f"{NAME}_lerobot", video_path),
        replace_file(f"{NAME}_lerobot", lambda folder, episode: sorted(folder.glob("data/*/*"))[episode]),
    ],
)
def test_reverting_an_edit_needs_overwrite(converted, edit):
    source, out = converted(**EVERY_FOLDER)
    clean, edited = digests(out), edit(out)
    before = digests(out)
    with pytest.raises(DataError, match=f"{edited}: was edited"):
        convert(source, out, **EVERY_FOLDER)
    assert digests(out) == before
    convert(source, out, **EVERY_FOLDER, overwrite=True)
    assert digests(out) == clean


def test_a_folder_may_be_a_link_to_another_disk(source, tmp_path, out, monkeypatch):
    convert(source, tmp_path / "fresh")
    (disk := tmp_path / "disk").mkdir()
    out.mkdir()
    (out / NAME).symlink_to(disk)
    rename = Path.replace

    def rename_within_one_disk(old, new):
        if old.resolve().is_relative_to(disk) != Path(new).parent.resolve().is_relative_to(disk):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return rename(old, new)

    monkeypatch.setattr(Path, "replace", rename_within_one_disk)
    convert(episode_file(source, 2), out)
    convert(source, out)
    assert (out / NAME).is_symlink()
    assert digests(disk) == digests(tmp_path / "fresh" / NAME)


KILLED_WITH_A_LOCK = """
import fcntl, os, pathlib, sys
from robomme_data.core.locks import Lock

def no_locks(*_):
    raise OSError(int(sys.argv[2]), "No locks available")

fcntl.flock = no_locks
lock = Lock(pathlib.Path(sys.argv[1]))
assert lock.try_acquire()
os._exit(0)
"""


@pytest.mark.oldest  # the oldest filelock behaves differently
@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_converters_keep_apart_on_a_file_system_without_locks(source, out, monkeypatch, code):
    def no_locks(*_):
        raise OSError(code, "No locks available")

    def convert_beside(*_):
        with pytest.raises(
            DataError, match=r"another converter is already running.* delete .*claims/all.holder"
        ):
            convert(source, out)
        refusals.append(True)

    monkeypatch.setattr("fcntl.flock", no_locks)
    refusals = []
    (claims := out / f".robomme/{NAME}/claims").mkdir(parents=True)
    subprocess.run([sys.executable, "-c", KILLED_WITH_A_LOCK, claims / "all.lock", str(code)], check=True)
    assert any(marker.read_text() for marker in claims.iterdir())
    assert convert(source, out, to="arrow", blind=True, progress=convert_beside).datasets[0].episodes == 3
    assert refusals
    assert convert(source, out, to="arrow", blind=True).images == 0
