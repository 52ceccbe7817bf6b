"""A folder that an earlier conversion left behind fails the audit, and its pixels are never read."""

import shutil
from dataclasses import replace

import pytest

from robomme_data import DataError, audit, load_analysis
from robomme_data.auditing.report import CheckOutcome
from tests.auditing.generator import fair_episodes, write_episodes
from tests.fixtures.collections import edit_json
from tests.running import NAME, convert

EPISODES = fair_episodes(0, 2)
STALE = {
    "other frames": ([replace(each, shown=each.order[::-1]) for each in EPISODES], {}),
    "frames in another colour order": (EPISODES, {"color_order": "bgr"}),
    "other instructions": ([replace(each, instruction="Stack them.") for each in EPISODES], {}),
    "other episodes": (fair_episodes(0, 3), {}),
}


def converted(folder, episodes, **options):
    source = write_episodes(folder / "source", episodes, color="standard")
    convert(source, folder / "out", name=NAME, **{"color_order": "rgb"} | options)
    return folder / "out"


def converted_unchecked(folder, episodes, **options):
    """Under an empty spec, so that `convert` accepts frames which contradict their labels."""
    folder.mkdir()
    (folder / "empty.toml").write_text(f'name = "{NAME}"')
    return converted(folder, episodes, to="arrow", task_spec=folder / "empty.toml", **options)


def failures(dataset):
    return {each.check: each.detail for each in dataset.verdicts if each.outcome is CheckOutcome.FAILED}


@pytest.fixture(scope="module")
def current(tmp_path_factory):
    return converted(tmp_path_factory.mktemp("current"), EPISODES, to="lerobot")


@pytest.mark.filterwarnings("ignore:.*is stale")
@pytest.mark.parametrize(
    "difference", [name if "colour" in name else pytest.param(name, marks=pytest.mark.slow) for name in STALE]
)
def test_a_stale_sibling_fails_and_is_not_read(current, tmp_path, out, difference):
    episodes, options = STALE[difference]
    shutil.copytree(current, out)
    shutil.copytree(converted_unchecked(tmp_path / "old", episodes, **options) / NAME, out / NAME)
    other_paths = [out / NAME, out / f"{NAME}_analysis"] if difference == "other frames" else []
    for path in (out, *other_paths):
        (dataset,) = audit(path).datasets
        assert list(failures(dataset)) == ["sibling folders"]
        assert failures(dataset)["sibling folders"].startswith(f"{out / NAME}: holds {difference}")
        assert dataset.analysis.policy_folder == load_analysis(path).policy_folder == out / f"{NAME}_lerobot"

    shutil.rmtree(out / f"{NAME}_lerobot")
    assert failures(audit(out).datasets[0])["pixels against labels"].startswith("could not run")
    with pytest.raises(DataError, match=difference):
        load_analysis(out).cue_pixels()


@pytest.mark.slow
def test_a_folder_without_frame_digests_belongs_and_is_read_last(tmp_path):
    out = converted(tmp_path, EPISODES)
    edit_json(out / NAME / "robomme.json", lambda manifest: manifest["dataset"].pop("frames"))
    report = audit(out)
    assert report.ok
    assert report.datasets[0].analysis.policy_folder == out / f"{NAME}_lerobot"
    shutil.rmtree(out / f"{NAME}_lerobot")
    assert load_analysis(out).policy_folder == out / NAME


@pytest.mark.slow
def test_renamed_folders_go_with_those_that_they_fit(tmp_path):
    out = converted(tmp_path / "new", EPISODES, to="arrow")
    old = converted_unchecked(tmp_path / "old", STALE["other frames"][0])
    (out / NAME).rename(out / "frames")
    for suffix in ("", "_analysis"):
        (old / f"{NAME}{suffix}").rename(out / f"old{suffix}")
    found = [[path.name for path in dataset.folders] for dataset in audit(out).datasets]
    assert found == [["frames", f"{NAME}_analysis"], ["old", "old_analysis"]]
