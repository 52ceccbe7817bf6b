"""Downloads convert as they come, a piece at a time."""

import json
import shutil
import stat
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pandas as pd
import pytest

from robomme_data import DataError, UsageError, load_analysis
from robomme_data.pipeline.verification.verify import verify
from robomme_data.sources import archives, unpacking
from tests import running
from tests.fixtures.archives import FORMATS, pack, pack_files
from tests.fixtures.collections import episode_file, recordings, write_collection
from tests.fixtures.layouts import robomme_recording, write_robomme
from tests.running import digests, replace_key, run_command, with_row

TASK = "swap_T"
ROBOMME_TASKS = ("BinFill", "MoveCube", "StopCube")

# Packing makes no difference to the LeRobot folder, as test_guarantee.py shows, and its videos are slow.
convert = partial(running.convert, to="arrow")


@pytest.fixture
def source(tmp_path):
    return write_collection(tmp_path / "collection", recordings(cameras=("cam_head",)))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """A collection whose name and colours depend on its folder and its side videos, and its output."""
    folder = tmp_path_factory.mktemp("plain")
    episodes = recordings(cameras=("cam_head",), instruction="Swap them.")
    root = write_collection(folder / TASK, episodes, layout="classic", color="standard", video=True)
    (root / "scene_info.json").write_text(
        json.dumps({f"episode_{each}": {"side": each} for each in range(3)})
    )
    convert(root, folder / "out")
    return SimpleNamespace(root=root, out=folder / "out")


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """RoboMME as the Hub has it: `.packed` holds an archive for each file of `.unpacked`."""
    folder = tmp_path_factory.mktemp("release")
    (folder / "unpacked").mkdir()
    for position, task in enumerate(ROBOMME_TASKS):
        file = folder / f"unpacked/record_dataset_{task}.h5"
        write_robomme(file, [robomme_recording(number, 8 + position) for number in range(2)])
        pack_files({file.name: file}, folder / f"packed/{file.name}.tar.xz")
    return SimpleNamespace(packed=folder / "packed", unpacked=folder / "unpacked")


@pytest.fixture
def unpacked(monkeypatch):
    """The name of each member as it is unpacked, with the number of episode files then on disk."""
    events, targets, extract = [], [], archives.MemberReader.extract

    def watched(reader, target):
        extract(reader, target)
        name = reader.member.name
        targets.extend([target] if name.endswith(("h5", "hdf5")) else [])
        events.append((name, sum(path.exists() for path in set(targets))))

    monkeypatch.setattr(archives.MemberReader, "extract", watched)
    return events


def assert_same_result(out, plain):
    assert digests(out / TASK) == digests(plain.out / TASK) != {}
    ours, theirs = load_analysis(out), load_analysis(plain.out)
    pd.testing.assert_frame_equal(*(each.episodes.drop(columns="source_file") for each in (ours, theirs)))
    pd.testing.assert_frame_equal(ours.segments, theirs.segments)


def verification(out, source):
    with ThreadPoolExecutor(1) as executor:
        return "\n".join(map(str, verify(out, source, executor=executor).problems))


def private_bytes(out):
    return sum(path.stat().st_size for path in (out / ".robomme/.archives").rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "suffix",
    [".zip", *(pytest.param(suffix, marks=pytest.mark.slow) for suffix in FORMATS if suffix != ".zip")],
)
def test_an_archive_gives_what_its_files_give(plain, tmp_path, out, suffix, unpacked):
    archive = pack(plain.root, tmp_path / f"{TASK}{suffix}")
    before = archive.read_bytes()
    assert convert(archive, out).notices == []
    assert_same_result(out, plain)
    assert private_bytes(out) < 5_000
    unpacked.clear()
    assert (convert(archive, out).images, unpacked) == (0, [])
    assert (
        verification(out, archive) == verification(plain.out, archive) == verification(out, plain.root) == ""
    )
    assert archive.read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("archive", "inside", "name"),
    [
        (f"data/{TASK}/demo_clean.zip", f"{TASK}/aloha_agilex", TASK),
        (f"data/{TASK}/demo_randomized.zip", f"{TASK}/aloha_agilex", f"{TASK}_demo_randomized"),
        (f"data/{TASK}/demo_clean.tar", "demo_clean", TASK),
        (f"data/{TASK}/demo_clean.zip", "", TASK),
        (
            f"dataset/{TASK}/aloha-agilex_clean_50.zip",
            "aloha-agilex_clean_50",
            f"{TASK}_aloha-agilex_clean_50",
        ),
        (f"{TASK}.tar.gz", f"./{TASK}", TASK),
        (f"{TASK}.zip", "demo_clean", TASK),
        ("download (1).zip", f"data/{TASK}/demo_clean", TASK),
    ],
)
def test_the_tasks_name_survives_packed_or_unpacked_in_either_way(plain, tmp_path, archive, inside, name):
    file = pack(plain.root, tmp_path / "tree" / archive, inside)
    own_folder = file.with_name(file.name.partition(".")[0])

    def names(source, place):
        result = convert(source, tmp_path / place, episodes=0)
        assert result.notices == []
        return [dataset.name for dataset in result.datasets]

    assert names(tmp_path / "tree", "1") == names(file, "2") == [name]
    shutil.unpack_archive(file, own_folder)
    assert names(tmp_path / "tree", "3") == [name]  # beside its unpacked copy
    file.unlink()
    assert names(tmp_path / "tree", "4") == [name]


@pytest.mark.slow
def test_an_archive_that_was_unpacked_in_place_and_in_part_is_completed(plain, tmp_path, out, unpacked):
    archive = pack(plain.root, tmp_path / f"data/{TASK}/demo_clean.zip", f"{TASK}/aloha_agilex")
    shutil.unpack_archive(archive, archive.parent)
    next(archive.parent.rglob("episode1.hdf5")).unlink()
    assert convert(tmp_path / "data", out).notices == []
    assert_same_result(out, plain)
    assert [name for name, _ in unpacked if name.endswith(".hdf5")] == [
        f"{TASK}/aloha_agilex/data/episode1.hdf5"
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "inside"), [("data", "data"), ("data", ""), ("video", ""), ("video", "video")]
)
def test_one_folder_of_a_collection_may_be_packed(plain, tmp_path, out, folder, inside):
    root = shutil.copytree(plain.root, tmp_path / TASK)
    pack(root / folder, root / f"{folder}.zip", inside)
    shutil.rmtree(root / folder)
    assert convert(root, out).notices == []
    assert_same_result(out, plain)


def test_a_zip_from_windows_or_a_mac_is_read(plain, tmp_path, out):
    files = {str(path.relative_to(plain.root)).replace("/", "\\"): path for path in plain.root.rglob("*.*")}
    litter = dict.fromkeys(
        ["__MACOSX/data/._episode0.hdf5", "_traj_data/episode0.pkl"], plain.root / "seed.txt"
    )
    convert(pack_files(files | litter, tmp_path / f"{TASK}.zip"), out)
    assert_same_result(out, plain)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"merge": "all", "blind_key": "k"}])
def test_robommes_archives_are_unpacked_once_each_and_one_at_a_time(
    release, tmp_path, out, options, unpacked
):
    result = convert(release.packed, out, **options)
    assert unpacked == [(f"record_dataset_{task}.h5", 1) for task in ROBOMME_TASKS]
    assert (sum(each.encoded_episodes for each in result.datasets), result.images) == (6, 2 * 2 * 27)
    assert private_bytes(out) == 0
    convert(release.unpacked, tmp_path / "plain", **options)
    for dataset in result.datasets:
        assert digests(out / dataset.name) == digests(tmp_path / "plain" / dataset.name) != {}
    assert (convert(release.packed, out, **options).images, len(unpacked)) == (0, 3)
    assert verification(out, release.packed) == ""


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".zip", ".tar.gz"])
def test_a_large_archive_is_unpacked_a_few_episodes_at_a_time(tmp_path, out, suffix, unpacked, monkeypatch):
    monkeypatch.setattr(unpacking, "_MIN_BATCH_BYTES", 1)
    archive = pack(write_collection(tmp_path / "c", recordings(6)), tmp_path / f"c{suffix}")
    totals = []
    convert(archive, out, workers=1, progress=lambda *counts: totals.append(counts))
    assert max(on_disk for _, on_disk in unpacked) == 2
    assert totals == sorted(totals)
    assert totals[-1] == (2 * 135, 2 * 135)


@pytest.mark.slow
def test_an_archive_downloaded_again_encodes_nothing(plain, tmp_path, out):
    convert(pack(plain.root, tmp_path / f"{TASK}.zip"), out)
    assert convert(pack(plain.root, tmp_path / f"{TASK}.zip"), out).images == 0
    assert convert(plain.root, out).images == 0


@pytest.mark.slow
def test_shards_of_an_archive_give_the_same_output(plain, tmp_path, out):
    archive = pack(plain.root, tmp_path / f"{TASK}.tar")
    assert [convert(archive, out, shard=f"{index}/2").images > 0 for index in range(2)] == [True, True]
    assert convert(archive, out).images == 0
    assert_same_result(out, plain)


@pytest.mark.slow
def test_the_commands_take_archives(release, tmp_path, out):
    run_command("convert", release.packed, out, "--task", "MoveCube", "--drop", "depth,poses,matrices")
    assert "labels agree" in run_command("verify", out, "--source", release.packed).stdout
    text = run_command("inspect", release.packed, "--preview", "sheet.png").stdout
    assert all(f"\n{task} " in text for task in ROBOMME_TASKS)
    assert (tmp_path / "sheet.png").exists()


@pytest.mark.slow
def test_a_task_is_selected_without_opening_the_others(release, plain, tmp_path, out, unpacked):
    tree = shutil.copytree(release.packed, tmp_path / "tree")
    (tree / "record_dataset_BinFill.h5.tar.xz").write_bytes(b"not selected, so no fault")
    pack(plain.root, tree / f"{TASK}/demo_clean.zip")
    assert [each.name for each in convert(tree, out, task=f"StopCube,{TASK}").datasets] == ["StopCube", TASK]
    assert not any("MoveCube" in name for name, _ in unpacked)
    with pytest.raises(UsageError, match="'Stopcube'; choose from: BinFill, MoveCube, StopCube"):
        convert(release.packed, out, task="Stopcube")


def link_in_tar(kind):
    def write(path):
        with tarfile.open(path := path.with_suffix(".tar"), "w") as archive:
            member = tarfile.TarInfo("data/episode0.hdf5")
            member.type, member.linkname = kind, "elsewhere"
            archive.addfile(member)
        return path

    return write


def member_in_zip(name, mode=0):
    def write(path):
        with zipfile.ZipFile(path := path.with_suffix(".zip"), "w") as archive:
            member = zipfile.ZipInfo(name)
            member.external_attr = mode << 16
            archive.writestr(member, "x")
        return path

    return write


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (member_in_zip("../episode0.hdf5"), r"\.\./episode0.hdf5: would be unpacked outside"),
        (member_in_zip("a\\..\\..\\seed.txt"), "seed.txt: would be unpacked outside"),
        (member_in_zip("/data/episode0.hdf5"), "/data/episode0.hdf5: would be unpacked outside"),
        (member_in_zip("C:/episode0.hdf5"), "C:/episode0.hdf5: would be unpacked outside"),
        (member_in_zip("episode0.hdf5", stat.S_IFLNK), "episode0.hdf5: is a link"),
        (link_in_tar(tarfile.SYMTYPE), "data/episode0.hdf5: is a link"),
        (link_in_tar(tarfile.LNKTYPE), "data/episode0.hdf5: is a link"),
        (link_in_tar(tarfile.FIFOTYPE), "data/episode0.hdf5: is not an ordinary file"),
    ],
)
def test_an_unsafe_member_is_refused_by_name(tmp_path, out, write, cause):
    archive = write(tmp_path / "download")
    with pytest.raises(DataError, match=rf"{archive.name}: .*{cause}"):
        convert(archive, out)
    assert list(tmp_path.iterdir()) == [archive]


@pytest.mark.parametrize("name", ["c.zip", "c.tar.xz", "record_dataset_BinFill.h5.tar.xz"])
def test_an_expansion_past_the_limit_is_refused_before_unpacking(tmp_path, out, name, unpacked, monkeypatch):
    monkeypatch.setattr(archives, "FREE_EXPANSION_BYTES", 1 << 20)
    (tmp_path / "zeros").write_bytes(bytes(4 << 20))
    archive = pack_files({"record_dataset_BinFill.h5": tmp_path / "zeros"}, tmp_path / name)
    with pytest.raises(DataError, match=r"BinFill\.h5: with its 4\.2 MB, .* past the limit of 500 times"):
        convert(archive, out)
    assert unpacked == []


@pytest.mark.slow
def test_the_space_is_checked_first(release, out, unpacked, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
    with pytest.raises(
        DataError, match=r"not enough disk space: .* is needed and 100.0 kB is free.* unpacking"
    ):
        convert(release.packed, out)
    assert (unpacked, out.exists()) == ([], False)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("share", [0.3, 0.9])
def test_a_cut_archive_is_named_and_the_rest_is_kept(plain, tmp_path, out, suffix, share):
    write_collection(tmp_path / "tree/other", recordings(1, cameras=("cam_head",)))
    archive = pack(plain.root, tmp_path / f"tree/{TASK}{suffix}")
    whole = archive.read_bytes()
    archive.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(DataError, match=rf"{TASK}\{suffix}: .*the archive is cut short") as failure:
        convert(tmp_path / "tree", out)
    assert (len(failure.value.problems), (out / TASK).exists()) == (1, False)
    archive.write_bytes(whole)
    assert convert(tmp_path / "tree", out).datasets[0].encoded_episodes == 0
    assert digests(out / TASK) == digests(plain.out / TASK)


def test_a_tar_file_cut_between_two_members_loses_no_episode_silently(source, tmp_path, out):
    archive = pack(source / "data", tmp_path / "c.tar")
    whole = archive.read_bytes()
    with tarfile.open(archive) as packed:
        archive.write_bytes(whole[: packed.getmembers()[2].offset])
    with pytest.raises(DataError, match="cut short"):
        convert(archive, out)
    archive.write_bytes(whole)
    assert 0 < convert(archive, out).datasets[0].encoded_episodes < 3


@pytest.mark.slow
@pytest.mark.parametrize("end", [-8, 2000])
def test_a_cut_archive_of_robomme_costs_only_its_own_episodes(release, tmp_path, out, end):
    tree = shutil.copytree(release.packed, tmp_path / "tree")
    archive = tree / "record_dataset_MoveCube.h5.tar.xz"
    archive.write_bytes(archive.read_bytes()[:end])
    with pytest.raises(DataError, match=r"MoveCube\.h5\.tar\.xz: .*cut short"):
        convert(tree, out, merge="all")
    assert not (out / "all").exists()
    shutil.copy(release.packed / archive.name, archive)
    assert convert(tree, out, merge="all").datasets[0].encoded_episodes == 2


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".zip", ".tar.gz", ".tar.xz"])
def test_a_flipped_byte_in_an_archive_is_refused(source, tmp_path, out, suffix):
    archive = pack(source / "data", tmp_path / f"c{suffix}")
    content = bytearray(archive.read_bytes())
    content[len(content) // 2] ^= 1
    archive.write_bytes(content)
    with pytest.raises(DataError, match=r"the archive is (damaged|cut short)"):
        convert(archive, out)


def test_a_fault_in_a_member_is_named_by_its_archive(source, tmp_path, out):
    replace_key(episode_file(source, 0), "state/left_ee_joint_states", lambda _: None)
    replace_key(episode_file(source, 1), "vision/cam_head/colors", with_row(3, b""))
    (source / "seed.txt").write_text("x")
    archive = pack(source, tmp_path / "c.zip", "c")
    with pytest.raises(DataError) as failure:
        convert(archive, out)
    expected = {"c/data/episode_0000000.hdf5", "c/data/episode_0000001.hdf5", "c/seed.txt"}
    assert {problem.file for problem in failure.value.problems} == {archive / name for name in expected}


@pytest.mark.slow
def test_a_second_file_in_an_archive_named_after_one_is_not_lost(release, tmp_path, out):
    files = {path.name: path for path in sorted(release.unpacked.iterdir())}
    with pytest.raises(DataError, match=r"record_dataset_MoveCube\.h5: is a second file"):
        convert(pack_files(files, tmp_path / "record_dataset_BinFill.h5.tar.xz"), out)


@pytest.mark.slow
def test_two_archives_with_other_files_of_one_name_are_refused(release, tmp_path, out):
    for name, task in (("monday", "BinFill"), ("tuesday", "MoveCube")):
        pack_files(
            {"record_dataset_X.h5": release.unpacked / f"record_dataset_{task}.h5"},
            tmp_path / f"t/{name}.zip",
        )
    with pytest.raises(DataError, match=r"tuesday\.zip: .*would be unpacked over .*monday\.zip"):
        convert(tmp_path / "t", out)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "first", "second"), [("until_tuesday", "monday", "tuesday"), ("days", "12", "2")]
)
def test_a_similar_name_does_not_hide_a_collision(tmp_path, out, folder, first, second):
    for number, day in enumerate((first, second)):
        file = tmp_path / f"{day}.h5"
        write_robomme(file, [robomme_recording(number, 8)])
        file.write_bytes(file.read_bytes().ljust(1 << 20, b"\0"))  # so that both have one size
        pack_files({"record_dataset_BinFill.h5": file}, tmp_path / f"{folder}/{day}.zip")
    with pytest.raises(DataError, match=rf"/{second}\.zip: .*would be unpacked over .*{first}\.zip"):
        convert(tmp_path / folder, out)


@pytest.mark.slow
def test_one_file_that_was_packed_in_two_formats_is_read_once(release, tmp_path, out):
    name = "record_dataset_BinFill.h5"
    for archive in (f"{name}.tar.gz", "record_dataset_BinFill.zip"):
        pack_files({name: release.unpacked / name}, tmp_path / "download" / archive)
    assert convert(tmp_path / "download", out).datasets[0].encoded_episodes == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["x.tar.zst.part01", "x.tar.gz.001", "x.z01", "x.7z", "x.hdf5.gz", "x.tar.aa"]
)
def test_an_archive_that_cannot_be_opened_is_named(tmp_path, out, name):
    source = write_collection(tmp_path / "collection", recordings(1, cameras=("cam_head",)))
    (tmp_path / "download").mkdir()
    for folder in (tmp_path / "download", source):
        (folder / name).write_bytes(b"x")
    with pytest.raises(DataError, match=f"{name}: an unopened archive"):
        convert(tmp_path / "download", out)
    with pytest.raises(DataError, match=f"{name}: an unopened archive.*--skip-bad"):
        convert(source, out)  # it may hold episodes or labels of this collection
    assert convert(source, out, skip_bad=True).datasets


def test_an_unopened_archive_that_is_of_no_collection_blocks_none(tmp_path, out):
    source = write_collection(tmp_path / "tree/a", recordings(1))
    (tmp_path / "tree/b.7z").write_bytes(b"x")
    (source / "collection.log.gz").write_bytes(b"x")
    (notice,) = convert(tmp_path / "tree", out).notices
    assert "b.7z: an unopened archive" in notice


@pytest.mark.slow
def test_what_a_killed_run_had_unpacked_is_removed(release, out):
    (left := out / ".robomme/.archives/unpacked-0123/0").parent.mkdir(parents=True)
    left.write_bytes(b"x")
    convert(release.packed, out, task="BinFill")
    assert not list(out.glob(".robomme/.archives/unpacked-*"))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".tar.xz", ".zip"])
def test_an_old_file_beside_its_archive_is_refused(release, tmp_path, out, suffix):
    name = "record_dataset_BinFill.h5"
    archive = pack_files({name: release.unpacked / name}, tmp_path / f"download/{name}{suffix}")
    write_robomme(archive.with_name(name), [robomme_recording(0, 8)])
    with pytest.raises(DataError, match=rf"{name}: differs from .*{name}\{suffix}.*Move one of the two"):
        convert(archive.parent, out, skip_bad=True)
    assert not out.exists()
    assert convert(archive, out).datasets[0].encoded_episodes == 2


@pytest.mark.slow
def test_a_whole_file_beside_its_archive_is_read_without_unpacking(release, tmp_path, out, unpacked):
    download = shutil.copytree(release.packed, tmp_path / "download")
    shutil.copytree(release.unpacked, download, dirs_exist_ok=True)
    (download / "record_dataset_BinFill.h5.tar.xz").write_bytes(b"emptied to free the disk")
    assert len(convert(download, out).datasets) == 3
    assert unpacked == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("data/episode1.hdf5", lambda content: content + bytes(8)),
        ("video/episode1.mp4", lambda content: content[:-8]),
        ("seed.txt", lambda content: content.replace(b"101", b"777")),
    ],
)
def test_any_unpacked_file_that_differs_from_its_archives_is_refused(plain, tmp_path, out, name, change):
    archive = pack(plain.root, tmp_path / f"download/{TASK}.zip")
    copy = shutil.copytree(plain.root, archive.with_name(TASK))
    (copy / name).write_bytes(change((copy / name).read_bytes()))
    with pytest.raises(DataError, match=rf"{name}: differs from .*{TASK}\.zip"):
        convert(archive.parent, out)
