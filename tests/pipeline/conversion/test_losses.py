"""A run that would lose anything changes nothing, unless `--overwrite` is given."""

import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from robomme_data import DataError, UsageError, load_analysis
from robomme_data.pipeline.folder_writer import FolderWriter
from tests.fixtures.collections import edit_json, episode_file, recordings, write_collection
from tests.fixtures.layouts import robomme_recording, write_robomme
from tests.fixtures.recording import read_code, swatch_error
from tests.running import (
    NAME,
    convert,
    digests,
    images,
    replace_key,
    run_command,
    shard,
    video_frames,
    with_row,
)

pytestmark = pytest.mark.slow

PROSE = "Recorded on *Tuesday*.\n\n<!-- /author -->\n\n## Load\n\nCarefully."


def remove(*names):
    def change(source):
        for path in (source / name for name in names):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    return change


def remove_one_answer(source):
    edit_json(source / "scene_info.json", lambda content: content["episode_1"].pop("cue_order"))


def damage_a_late_frame(source):
    replace_key(episode_file(source, 1), "vision/cam_head/colors", with_row(3, b""))


def damage_the_seeds(source):
    (source / "seed.txt").write_text("none")


def remove_poses(source):
    for number in range(3):
        replace_key(episode_file(source, number), "state/left_ee_poses", lambda _: None)


@pytest.mark.parametrize(
    ("change", "loss"),
    [
        (remove("data/episode_0000000.hdf5", "data/episode_0000002.hdf5"), "holds 2 episodes that"),
        (remove("scene_info.json"), "episode 0-2 would lose labels .*cue_order"),
        (remove("language_annotation.json"), "segments"),
        (remove("seed.txt"), "seed"),
        (remove("instruction"), "instructions_unseen"),
        (remove_one_answer, "episode 1 would lose labels .*cue_order"),
        (damage_a_late_frame, "holds 1 episode that"),
        (damage_the_seeds, "seed"),
        (remove_poses, "would lose observation.pose.left"),
    ],
)
def test_a_loss_is_refused_until_overwrite_allows_it(converted, tmp_path, change, loss):
    source, out = converted(to="arrow")
    before = digests(out)
    change(source)
    with pytest.raises(DataError, match=f"(?s){loss}.*--overwrite"):
        convert(source, out, to="arrow", skip_bad=True)
    assert digests(out) == before
    for folder in (out, tmp_path / "fresh"):
        convert(source, folder, to="arrow", skip_bad=True, overwrite=True)
    assert digests(out) == digests(tmp_path / "fresh")


def test_the_instruction_of_a_classic_episode_is_not_lost_even_without_the_analysis_folder(tmp_path, out):
    source = write_collection(tmp_path / "c", layout="classic")
    convert(source, out, to="arrow")
    remove("instructions/episode1.json")(source)
    shutil.rmtree(out / f"{NAME}_analysis")
    assert "episode 1 would lose its instruction" in run_command("convert", source, out, expect=1).stderr


def test_step_labels_that_turned_bad_are_not_lost(tmp_path, out):
    write_robomme(source := tmp_path / "record_dataset_VideoUnmask.h5", [robomme_recording()])
    convert(source, out, to="arrow")
    replace_key(source, "episode_0/timestep_5/info/simple_subgoal", lambda _: None)
    with pytest.raises(DataError, match=r"would lose labels .*steps"):
        convert(source, out, to="arrow", skip_bad=True)


def test_a_task_spec_is_not_lost(source, tmp_path, out):
    (tmp_path / "own.toml").write_text(f'name = "{NAME}"\n')
    convert(source, out, to="arrow", task_spec="own.toml")
    with pytest.raises(DataError, match="--task-spec was given"):
        convert(source, out, to="arrow")


def test_a_loss_in_one_dataset_leaves_the_others_as_they_are(tmp_path, out):
    for task in "ab":
        write_collection(tmp_path / "tree" / task, recordings(1))
    convert(tmp_path / "tree", out, to="arrow")
    before = digests(out)
    write_collection(tmp_path / "tree/a", recordings(2))
    remove("seed.txt")(tmp_path / "tree/b")
    with pytest.raises(DataError, match="would lose labels"):
        convert(tmp_path / "tree", out, to="arrow")
    assert digests(out) == before


@pytest.mark.parametrize("option", ["overwrite", "blind", "skip_bad"])
def test_a_text_does_not_turn_a_switch_on(source, out, option):
    with pytest.raises(UsageError, match="must be True or False"):
        convert(source, out, **{option: "false"})


@pytest.mark.parametrize("overwrite", [False, True])
def test_the_prose_and_the_licence_stay(source, out, overwrite):
    Path("about.md").write_text(PROSE)
    convert(source, out, card="about.md", license="mit")
    before = digests(out)
    shutil.rmtree(out / ".robomme")
    convert(source, out, overwrite=overwrite)
    assert digests(out) == before


def test_the_prose_and_the_licence_outlast_a_crash_while_folders_are_replaced(source, out, monkeypatch):
    def crash_once_all_are_unfinished(folder, *arguments):
        mark_unfinished(folder, *arguments)
        if folder.path.name.endswith("_analysis"):
            raise KeyboardInterrupt

    Path("about.md").write_text(PROSE)
    convert(source, out, card="about.md", license="mit")
    write_collection(source, recordings(4))
    mark_unfinished = FolderWriter.mark_unfinished
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(FolderWriter, "mark_unfinished", crash_once_all_are_unfinished)
        convert(source, out)
    convert(source, out)
    card = (out / NAME / "README.md").read_text()
    assert (PROSE in card, "license: mit" in card) == (True, True)


def test_an_empty_card_file_removes_the_prose(source, out):
    for prose in (PROSE, ""):
        Path("about.md").write_text(prose)
        convert(source, out, to="arrow", card="about.md")
    convert(source, out, to="arrow")
    assert "Tuesday" not in (out / NAME / "README.md").read_text()


def read_holdings(out):
    """Return each fact that the output holds, after checking that its colours are true."""
    analysis, facts = load_analysis(out / NAME), set()
    for index, row in analysis.episodes.iterrows():
        frames = [images(shard(out / NAME, index))[0], video_frames(out / f"{NAME}_lerobot", index)[0]]
        assert max(map(swatch_error, frames)) <= 6
        (number,) = {read_code(frame)[0] for frame in frames}
        segments = analysis.segments.text[analysis.segments.episode_index == index]
        labels = row.drop("source_file").dropna()
        facts |= {(number, name, repr(value)) for name, value in [*labels.items(), *enumerate(segments)]}
    for card in out.glob("*/README.md"):
        facts |= {(card.parent.name, text) for text in (PROSE, "license: mit") if text in card.read_text()}
    return facts


@pytest.mark.parametrize("seed", range(3))
def test_no_sequence_of_removals_and_plain_reruns_loses_anything(tmp_path, out, seed):
    draw = random.Random(seed)
    # Only the side videos tell the colours of the first two: the writer's convention is wrong, or unknown.
    files = [{"color": "standard"}, {"color": "swapped", "signed": False}, {"layout": "classic"}][seed % 3]
    source, episodes = tmp_path / "c", recordings(5, cameras=("cam_head",))
    write_collection(source, episodes[:3], video=True, **files)
    Path("about.md").write_text(PROSE)
    convert(source, out, name=NAME, card="about.md", license="mit")
    held, count = read_holdings(out), 3
    for _ in range(6):
        if draw.random() < 0.35:  # download it again, perhaps with one more episode
            count = min(count + draw.randrange(2), len(episodes))
            write_collection(source, episodes[:count], video=True, **files)
        videos = [path for path in sorted(source.glob("video/*")) if draw.random() < 0.6]
        anything = sorted(path for path in source.rglob("*") if path.is_file())
        for path in videos + draw.sample(anything, draw.choice([0, 0, 1, 2])):
            path.unlink(missing_ok=True)
        if draw.random() < 0.3:
            shutil.rmtree(out / ".robomme", ignore_errors=True)
        before, is_converted = digests(out), False
        with suppress(DataError):
            convert(
                source, out, name=NAME, to=draw.choice(["arrow", "lerobot"]), skip_bad=draw.random() < 0.5
            )
            is_converted = True
        assert is_converted or digests(out) == before
        earlier, held = held, read_holdings(out)
        assert earlier <= held
    write_collection(source, episodes, video=True, **files)
    assert convert(source, out, name=NAME).datasets[0].episodes == len(episodes)
