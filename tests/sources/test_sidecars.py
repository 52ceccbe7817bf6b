"""Each episode gets its own sidecars, wherever they lie and however it was renumbered."""

import shutil

import pytest

from robomme_data import DataError, load_analysis
from tests.fixtures.collections import episode_file, recordings, write_collection, write_json
from tests.fixtures.layouts import write_converted
from tests.fixtures.recording import Recording, swatch_error
from tests.running import NAME, convert, digests, images, manifest, shard

SIDECARS = ["seed.txt", "scene_info.json", "language_annotation.json"]


@pytest.mark.parametrize("place", [shutil.copy, shutil.move])
@pytest.mark.parametrize("names", [SIDECARS[:1], SIDECARS])
def test_sidecars_among_the_episodes_hide_none_of_the_others(tmp_path, out, place, names):
    source = write_collection(tmp_path / "c", color="standard", video=True)
    convert(source, tmp_path / "clean", to="arrow")
    for name in names:
        place(source / name, source / "data")
    assert convert(source, out, to="arrow").notices == []
    assert digests(out) == digests(tmp_path / "clean")


def test_a_stray_sidecar_that_differs_is_told(source, out):
    (source / "data/seed.txt").write_text("1 2 3")
    assert "data/seed.txt: not used" in convert(source, out, to="arrow").notices[0]
    assert list(load_analysis(out).episodes.seed) == [100, 101, 102]


def renumbered(root, originals, record=True):
    write_collection(root, recordings(4), layout="converted", video=True)
    shutil.rmtree(root / "data")
    (root / "data").mkdir()
    for number, original in enumerate(originals):
        write_converted(episode_file(root, number), recordings(4)[original], color="standard")
    if record:
        write_json(root / "conversion_meta.json", {})
    return root


@pytest.mark.parametrize("originals", [[0, 2, 3], [3, 1], [2]])
def test_each_renumbered_file_follows_its_own_source_number(tmp_path, out, originals):
    convert(renumbered(tmp_path / "c", originals), out, to="arrow")
    analysis = load_analysis(out)
    assert list(analysis.episodes.cue_order) == [Recording(number).cue_order for number in originals]
    assert list(analysis.episodes.seed) == [100 + number for number in originals]
    for index, number in enumerate(originals):
        assert f"episode_{number:07d}.mp4" in analysis.provenance["color"][index]["evidence"]
        assert swatch_error(images(shard(out / NAME, index))[0]) <= 6
    assert {each["color_rule"] for each in manifest(out / NAME)["dataset"]["episodes"]} == {"video"}


def test_renumbering_without_its_record_is_told(tmp_path, out):
    notices = convert(renumbered(tmp_path / "c", [0, 2], record=False), out, to="arrow").notices
    assert "the source_path of episode 1 has another number than its file" in notices[0]


def test_two_files_from_one_source_episode_get_no_answer(tmp_path, out):
    with pytest.raises(DataError, match=r"episode_0000002\.hdf5: source_path: .* both were episode 1"):
        convert(renumbered(tmp_path / "c", [0, 1, 1]), out)


def test_a_huge_instruction_in_a_sidecar_is_refused(tmp_path, out):
    source = write_collection(tmp_path / "c", recordings(1), layout="classic")
    write_json(source / "instructions/episode0.json", {"seen": ["x" * 1_000_000]})
    with pytest.raises(DataError, match=r"episode0\.json: seen: the instruction holds 1,000,000 bytes"):
        convert(source, out)
