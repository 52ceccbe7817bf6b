"""What must not leave the machine: the source's paths, the blind key, and demo data under a real name."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robomme_data import DataError, demo, load_analysis, load_windows, verify
from robomme_data.storage.manifest import read_manifest
from tests.compatibility.conftest import released  # noqa: F401
from tests.fixtures.archives import pack
from tests.fixtures.collections import episode_file, recordings, write_collection, write_json
from tests.fixtures.lerobot import takes, write_lerobot
from tests.running import NAME, convert, digests

ANALYSIS = f"{NAME}_analysis"
PRIVATE = "Zoë's disk (2)"
KEY = "correct horse"


def texts_on(hub):
    """Of every file of every commit. Parquet is compressed, so it is read first."""
    for repo in hub.repos.values():
        for files in repo.commits.values():
            for name, content in files.items():
                if name.endswith(".parquet"):
                    yield name, str(pq.ParquetFile(pa.BufferReader(content)).read().to_pylist())
                else:
                    yield name, content.decode(errors="replace")


def files_holding(hub, *secrets):
    return sorted({name for name, text in texts_on(hub) if any(secret in text for secret in secrets)})


def download(hub, folder):
    for repo_id, repo in hub.repos.items():
        for name, content in repo.files().items():
            path = folder / Path(repo_id).name / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    return folder


def problems(out, source=None):
    with ThreadPoolExecutor(1) as executor:
        return verify(out, source, executor=executor).problems


@pytest.mark.parametrize("is_packed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_no_path_and_no_key_goes_up_and_a_download_still_works(tmp_path, out, hub, publish, is_packed):
    source = write_collection(tmp_path / PRIVATE / "collection", recordings(cameras=("cam_head",)))
    episode_file(source, 1).write_bytes(b"no HDF5, so a message names it")
    if is_packed:
        source = pack(source, tmp_path / PRIVATE / "packed/collection.zip")
    convert(source, out, to="arrow", blind_key=KEY, skip_bad=True, preset="mem0")
    before = digests(out)
    publish(out, with_analysis=True)
    assert files_holding(hub, str(tmp_path.parent), "disk (2)", KEY) == []
    assert digests(out) == before

    copy = download(hub, tmp_path / "copy")
    assert problems(copy) == problems(copy, source) == []
    ours, theirs = load_analysis(out / ANALYSIS), load_analysis(copy / ANALYSIS)
    assert ours.provenance["blind_key"] == KEY
    assert sorted(theirs.episodes.source_file) == [f".../data/episode_000000{each}.hdf5" for each in (0, 2)]
    assert theirs.provenance["skipped"][0].startswith(".../data/episode_0000001.hdf5: ")
    assert theirs.episodes.drop(columns="source_file").equals(ours.episodes.drop(columns="source_file"))
    assert len(load_windows(copy / NAME, labels=theirs)) == 20 + 22
    for document in ("README.md", "croissant.json"):
        printed = re.findall(r"\b[0-9a-f]{16}\b", (copy / ANALYSIS / document).read_text())
        assert set(printed) == {read_manifest(copy / ANALYSIS).fingerprint}
    for again in (out, copy):
        assert {each.changed for each in publish(again, with_analysis=True).repositories} == {0}


@pytest.mark.slow
def test_paths_in_sidecars_labels_and_prose_are_cut_and_other_texts_are_kept(tmp_path, out, hub, publish):
    raw = f"{tmp_path}/{PRIVATE}/raw/take.hdf5"
    listed = {"made_from": raw, "target": "/World/table/cube", "nested": {"files": [raw]}}
    episodes = takes(2, listed=listed)
    for episode in episodes:
        episode.columns = {"note": [f"see {raw}"] * episode.length}
    source = write_lerobot(tmp_path / PRIVATE / "drawer", episodes, version="v2.1")
    write_json(source / "meta/notes.json", {"from": raw})
    (source / "meta/log.jsonl").write_text(json.dumps({"log": f"read\n{raw}"}))
    pq.write_table(pa.table({"from": [raw]}), source / "meta/origins.parquet")
    (source / "meta/state.bin").write_bytes(b"\xff" + raw.encode())
    (tmp_path / "prose.md").write_text(f"Recorded in {tmp_path}/{PRIVATE}/raw.")
    convert(source, out, to="arrow", card="prose.md")
    publish(out, with_analysis=True)
    assert files_holding(hub, str(tmp_path.parent), "disk (2)") == []

    copy = download(hub, tmp_path / "copy")
    assert problems(copy) == []
    first = load_analysis(copy).episodes.iloc[0]
    assert (first["made_from"], first["target"]) == (".../raw/take.hdf5", "/World/table/cube")
    (notes,) = copy.glob("*/source/meta/notes.json")
    assert json.loads(notes.read_bytes()) == {"from": ".../raw/take.hdf5"}
    assert {each.changed for each in publish(copy, with_analysis=True).repositories} == {0}


@pytest.mark.slow
def test_folders_of_released_formats_lose_their_paths_too(released, tmp_path, hub, publish):  # noqa: F811
    provenances = [json.loads(path.read_bytes()) for path in released.out.glob("*/provenance.json")]
    roots = [collection["root"] for each in provenances for collection in each["collections"]]
    assert len(roots) == 2
    assert all(Path(root).is_absolute() for root in roots)
    publish(released.out, with_analysis=True)
    assert files_holding(hub, *(str(Path(root).parent) + "/" for root in roots), *roots) == []
    assert problems(download(hub, tmp_path / "copy")) == []


def test_the_paths_of_a_folder_that_was_converted_on_windows_are_cut():
    from robomme_data.pipeline.publishing.privacy import PathCutter

    cutter = PathCutter([r"C:\Users\Zoë\data\cups", r"C:\Users\Zoë\data\cups\data"], [])
    assert cutter.cut_known_folders(r"C:\Users\Zoë\data\cups\data\episode0.hdf5") == r"...\data\episode0.hdf5"
    assert json.loads(cutter.cut_known_folders(json.dumps(r"C:\Users\Zoë\raw\a.h5"))) == r"...\raw\a.h5"
    assert cutter.cut_all_paths(r"cannot open 'D:\other\place\a.h5'") == "cannot open '.../a.h5'"
    assert cutter.cut_all_paths("hf:/datasets/me/cups/a.h5") == "hf:/datasets/me/cups/a.h5"


def test_a_card_that_tells_the_blind_key_is_refused(small, tmp_path, out, hub, publish):
    (tmp_path / "prose.md").write_text(f"Made with `--blind-key '{KEY}'`.")
    convert(small.source, out, to="arrow", blind_key=KEY, card="prose.md")
    with pytest.raises(DataError, match=r"README\.md: your text on this card contains the blind key.*--card"):
        publish(out / NAME)
    assert not hub.requests


def test_a_folder_that_cannot_be_scanned_needs_a_flag(small, out, hub, publish):
    shutil.copytree(small.out / NAME, out / NAME)
    with pytest.raises(DataError, match=r"no analysis folder beside it.*--allow-unscanned"):
        publish(out)
    assert not hub.requests
    assert publish(out, allow_unscanned=True).repositories[0].commit


@pytest.mark.slow
def test_demo_data_is_refused_under_a_benchmarks_name(tmp_path, hub, publish, user):
    with ThreadPoolExecutor(1) as executor:
        drawn = demo(episodes=1, cameras="cam_head", height=96, width=128, to="arrow", executor=executor)
    for name in (NAME, f"{NAME}_demo_clean", "Put-Back-Block", "my_RMBench"):
        convert(drawn.source, tmp_path / name, to="arrow", name=name)
        with pytest.raises(DataError, match=rf"is synthetic.*--name {name}_synthetic"):
            publish(tmp_path / name)
    for name in ("toy", f"{NAME}_synthetic"):
        convert(drawn.source, tmp_path / name, to="arrow", name=name)
        assert publish(tmp_path / name, dry_run=True).repositories[0].id == f"{user}/{name}"
    with pytest.raises(DataError, match="is synthetic"):
        publish((tmp_path / "toy/toy").rename(tmp_path / "toy/BinFill"), allow_unscanned=True)
    assert not hub.requests
