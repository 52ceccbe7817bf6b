"""Where the caches are, how much space they take, and how they are deleted."""

import json
import os
import shutil
from types import SimpleNamespace

import psutil
import pytest

from robomme_data import UsageError
from robomme_data.storage.frame_cache import root as root_module
from robomme_data.storage.frame_cache.root import choose_root
from robomme_data.storage.frame_cache.tracks import TrackFile
from tests.running import NAME, run_command
from tests.storage.frame_cache.caches import list_cached, make_cache, measure_file, open_tracks


@pytest.fixture
def set_limit(monkeypatch):
    return lambda size: monkeypatch.setenv("ROBOMME_DATA_CACHE_GB", str(size / 1e9))


def measure_tracks(root):
    return sum(path.stat().st_size for path in root.glob("*/*.npy"))


def test_all_caches_together_take_half_of_the_disk_however_often_they_are_built(tracks, root, monkeypatch):
    disk_size = 2 * (measure_file(tracks[0]) + measure_file(tracks[1]))
    monkeypatch.setattr(
        shutil, "disk_usage", lambda _: SimpleNamespace(free=disk_size - measure_tracks(root))
    )
    cache = make_cache(root)
    for _ in range(2):
        with pytest.warns(UserWarning, match="2 of 4 episodes .* are not cached, because .* may take only"):
            cache.build(tracks, threads=1)
        assert list_cached(cache, tracks) == [0, 1]
    with pytest.warns(UserWarning, match="4 of 4 episodes"):
        make_cache(root, size=(8, 8)).build(tracks)
    assert measure_tracks(root) == disk_size // 2


def test_a_short_episode_is_cached_after_a_long_one_that_does_not_fit(tracks, root, set_limit):
    set_limit(measure_file(tracks[0]))
    with pytest.warns(UserWarning, match="ROBOMME_DATA_CACHE_GB"):
        make_cache(root).build([tracks[3], tracks[0]])
    assert list_cached(make_cache(root), tracks) == [0]


@pytest.mark.filterwarnings("ignore:.* are not cached")
def test_a_build_notices_that_another_run_has_taken_the_room(tracks, root, set_limit, monkeypatch):
    limit = sum(map(measure_file, tracks))
    set_limit(limit)
    other_tracks = [track._replace(camera="cam_left_wrist") for track in tracks]
    decode_to = TrackFile.decode_to

    def let_another_run_build_first(file, path):
        monkeypatch.setattr(TrackFile, "decode_to", decode_to)
        make_cache(root).build(other_tracks[3:])
        decode_to(file, path)

    monkeypatch.setattr(TrackFile, "decode_to", let_another_run_build_first)
    make_cache(root).build(tracks, threads=1)
    assert list_cached(make_cache(root), other_tracks) == [3]
    assert list_cached(make_cache(root), tracks) == [0, 1, 2]


@pytest.mark.parametrize("text", ["200GB", "-1", "nan", "inf"])
def test_a_limit_that_is_no_size_is_refused(tracks, root, monkeypatch, text):
    monkeypatch.setenv("ROBOMME_DATA_CACHE_GB", text)
    with pytest.raises(UsageError, match="ROBOMME_DATA_CACHE_GB must be a number of gigabytes"):
        make_cache(root).build(tracks)


def test_the_cache_of_a_missing_dataset_is_deleted_only_if_its_space_is_needed(tracks, root, set_limit):
    copy = shutil.copytree(tracks[0].store.folder.path, root.parent / "copy")
    make_cache(root, size=(16, 21)).build(open_tracks(copy)[:1])
    (orphan,) = root.iterdir()
    shutil.rmtree(copy)
    make_cache(root).build(tracks[:1])
    assert orphan.exists()
    set_limit(measure_file(tracks[0]) + measure_file(tracks[1]))
    make_cache(root).build(tracks[:2])
    assert not orphan.exists()
    assert list_cached(make_cache(root), tracks) == [0, 1]


def test_a_folder_that_cannot_be_written_is_named_and_gives_no_frames(tracks, root):
    root.write_text("a file")  # Permissions would not stop a test that runs as root.
    with pytest.warns(UserWarning, match=f"4 of 4 episodes .* writing to {root} failed"):
        make_cache(root).build(tracks)
    assert list_cached(make_cache(root), tracks) == []


def test_the_command_lists_caches_and_deletes_only_their_files(tracks, robomme, root):
    make_cache(root).build(tracks[:2])
    (folder,) = root.iterdir()
    make_cache(root).build(open_tracks(robomme.out / "VideoUnmask", "front")[:1])
    users_files = [root / "notes.npy", folder / "episode-000000.backup.npy", root / "frames-mine/cache.json"]
    for path in users_files:
        path.parent.mkdir(exist_ok=True)
        path.write_text("{}")

    listing = json.loads(run_command("cache", "--folder", root, "--json").stdout)
    facts = {cache["dataset"]: cache for cache in listing["caches"]}
    assert facts.keys() == {NAME, "VideoUnmask"}
    assert facts[NAME]["episodes"] == 2
    assert facts[NAME]["size"] == measure_file(tracks[0]) + measure_file(tracks[1])
    assert "no cache or dataset" in run_command("cache", "--folder", root, "--delete", "..", expect=2).stderr

    output = run_command("cache", "--folder", root, "--delete", "VideoUnmask").stdout
    assert output.startswith("Deleted 1 cache (")
    assert facts["VideoUnmask"]["name"] not in output
    assert f"{folder.name}  {NAME}  20x16" in output
    assert list_cached(make_cache(root), tracks) == [0, 1]
    assert "0 caches" in run_command("cache", "--folder", root, "--delete-all").stdout
    assert {path for path in root.rglob("*") if path.is_file()} == set(users_files)


@pytest.fixture
def mounts(tmp_path, monkeypatch):
    """The file system of three temporary folders, in the order in which they are tried."""
    file_systems = {tmp_path / name: "ext4" for name in ("job", "var", "tmp")}
    for folder in file_systems:
        folder.mkdir()

    def list_mounts(**_):
        return [SimpleNamespace(mountpoint=str(path), fstype=kind) for path, kind in file_systems.items()]

    monkeypatch.setattr(psutil, "disk_partitions", list_mounts)
    monkeypatch.setattr(root_module, "_SYSTEM_TEMPORARY_FOLDERS", (tmp_path / "var", tmp_path / "tmp"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "job"))
    monkeypatch.delenv("ROBOMME_DATA_CACHE")
    return file_systems


def test_the_default_is_private_and_neither_in_memory_nor_on_the_network(mounts, tmp_path, monkeypatch):
    assert choose_root().parent == tmp_path / "job"
    assert choose_root().stat().st_mode & 0o777 == 0o700
    mounts[tmp_path / "job"] = "nfs4"
    mounts[tmp_path / "var"] = "tmpfs"
    assert choose_root().parent == tmp_path / "tmp"
    mounts[tmp_path / "tmp"] = "lustre"
    assert choose_root().is_relative_to(os.environ["XDG_CACHE_HOME"])
    monkeypatch.setenv("ROBOMME_DATA_CACHE", "chosen")
    assert choose_root() == tmp_path / "chosen"


def test_a_default_folder_that_others_could_have_filled_is_not_used(mounts, tmp_path):
    choose_root().chmod(0o777)
    second_choice = choose_root()
    second_choice.rmdir()
    second_choice.symlink_to(tmp_path)
    assert choose_root().parent == tmp_path / "tmp"
