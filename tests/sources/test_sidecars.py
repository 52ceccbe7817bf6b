"""Each episode gets its own sidecars, wherever they lie and however it was renumbered."""

import shutil

import pytest

from robomme_data import DataError, load_analysis
from tests.fixtures.collections import episode_file, recordings, write_collection, write_json
from tests.fixtures.layouts import write_converted
from tests.fixtures.recording import Recording, swatch_error
from tests.running import NAME, convert, digests, images, manifest, shard
from tests.storage.folders import verify

SIDECARS = ["seed.txt", "scene_info.json", "language_annotation.json"]


@pytest.mark.slow
@pytest.mark.parametrize("place", [shutil.copy, shutil.move])
@pytest.mark.parametrize("names", [SIDECARS[:1], SIDECARS])
def test_sidecars_among_the_episodes_hide_none_of_the_others(tmp_path, out, place, names):
    source = write_collection(tmp_path / "c", color="standard", video=True)
    convert(source, tmp_path / "clean", to="arrow")
    for name in names:
        place(source / name, source / "data")
    assert convert(source, out, to="arrow").notices == []
    assert digests(out) == digests(tmp_path / "clean")


def test_a_stray_sidecar_that_differs_is_refused(source, out):
    (source / "data/seed.txt").write_text("1 2 3")
    with pytest.raises(DataError, match=r"data/seed\.txt: differs from"):
        convert(source, out, to="arrow")


def renumbered(root, originals, record=True):
    write_collection(root, recordings(4), layout="converted", video=True)
    shutil.rmtree(root / "data")
    (root / "data").mkdir()
    for number, original in enumerate(originals):
        write_converted(episode_file(root, number), recordings(4)[original], color="standard")
    if record:
        write_json(root / "conversion_meta.json", {})
    return root


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize(("numbering", "seeds"), [("source", [101, 102]), ("file", [100, 101])])
def test_renumbering_without_its_record_needs_the_flag(tmp_path, out, numbering, seeds):
    source = renumbered(tmp_path / "c", [1, 2], record=False)
    (source / "language_annotation.json").unlink()
    with pytest.raises(DataError, match=r"source_path of episode 0 names episode 1.* --sidecar-numbers"):
        convert(source, out, to="arrow")
    convert(source, out, to="arrow", sidecar_numbers=numbering)
    assert list(load_analysis(out).episodes.seed) == seeds
    assert verify(out, source).problems == []


def rename(root, moves):
    for old, new in moves.items():
        episode_file(root, old).rename(episode_file(root, new))


@pytest.mark.parametrize(
    ("moves", "evidence"),
    [
        ({2: 1, 3: 2}, "episode 1 has the length that language_annotation.json gives for episode 2"),
        ({3: 4}, "has episode 3 in place of 4"),
    ],
)
def test_files_that_were_renamed_do_not_get_a_neighbours_answer(tmp_path, out, moves, evidence):
    source = write_collection(tmp_path / "c", recordings(4))
    rename(source, moves)
    with pytest.raises(DataError, match=evidence):
        convert(source, out, to="arrow")
    convert(source, out, to="arrow", skip_bad=True)
    assert "cue_order" not in load_analysis(out).episodes


def test_segments_that_end_early_are_not_taken_for_renumbering(tmp_path, out):
    source = write_collection(tmp_path / "c", recordings(4))
    shortened = {f"episode_{each.number}": each.segments()[:-1] for each in recordings(4)}
    write_json(source / "language_annotation.json", shortened)
    assert "end early" in convert(source, out, to="arrow").notices[0]


@pytest.mark.slow
@pytest.mark.parametrize("content", ["Lift it.", ["Lift it."], {"seen": "Lift it."}])
def test_an_instruction_file_may_hold_a_text_in_any_form(tmp_path, out, content):
    source = write_collection(tmp_path / "c", recordings(1), layout="classic")
    write_json(source / "instructions/episode0.json", content)
    convert(source, out, to="arrow")
    assert manifest(out / NAME)["dataset"]["episodes"][0]["task"] == "Lift it."


def test_two_files_from_one_source_episode_get_no_answer(tmp_path, out):
    with pytest.raises(DataError, match=r"episode_0000002\.hdf5: source_path: .* both were episode 1"):
        convert(renumbered(tmp_path / "c", [0, 1, 1]), out)


def test_a_huge_instruction_in_a_sidecar_is_refused(tmp_path, out):
    source = write_collection(tmp_path / "c", recordings(1), layout="classic")
    write_json(source / "instructions/episode0.json", {"seen": ["x" * 1_000_000]})
    with pytest.raises(DataError, match=r"episode0\.json: seen: the instruction takes 1,000,000 bytes"):
        convert(source, out)
