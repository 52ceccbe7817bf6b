"""No scene is on both sides of a split: copies, configs of one task, and tasks of one episode."""

import shutil
import warnings
from itertools import product

import pytest

from robomme_data import UsageError, load_analysis, load_windows
from tests.fixtures.collections import edit_json, episode_file, write_collection
from tests.fixtures.recording import Recording
from tests.running import convert

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning")]

WAYS = list(product([False, True], [None, "task"]))  # with and without labels, and each `by`
COPIES = [0, 1, 0, 2, 3, 1, 0, 2, 3, 3, 1, 2]


def collect(folder, scenes, seeds=None, *, instruction="Put it back.", cue=range(2)):
    """Write an episode for each scene number. Another `cue` gives other frames with the same actions."""
    (folder / "data").mkdir(parents=True)
    for number, scene in enumerate(scenes):
        recording = Recording(scene, 3, ("cam_head",), (16, 16), cue=cue, instruction=instruction)
        alone = write_collection(folder.with_name("scratch"), [recording], sidecars=False)
        shutil.move(episode_file(alone, scene), episode_file(folder, number))
    shutil.rmtree(alone)
    if seeds is not None:
        (folder / "seed.txt").write_text(" ".join(map(str, seeds)))
    return folder


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    datasets = {
        "copies": collect(root / "a/put_back/demo_clean", COPIES, range(12)),
        "control": collect(root / "a/put_back/no_cue", COPIES, range(12), cue=range(0)),
        "reversed": collect(root / "b/again/demo_clean", [3, 2, 1, 0], range(20, 24), instruction="Again."),
        "plain": collect(root / "c/stack/demo_clean", range(10, 22), range(12), instruction="Stack."),
        "thirds": collect(root / "d/cover/demo_clean", [30, 31, 32] * 4, range(12), instruction="Cover."),
        "clean": collect(root / "configs/swap/demo_clean", range(6), range(6)),
        "cluttered": collect(root / "configs/swap/demo_randomized", range(7, 13), range(1, 7)),
    }
    for number in range(5):
        folder = root / f"singles/task{number}/demo_clean"
        datasets[f"task{number}"] = collect(folder, [number], [0], instruction=f"Do {number}.")
    for name, source in datasets.items():
        convert(source, root / "out", name=name, to="arrow")
    collect(root / "seedless/swap/demo_clean", range(6))
    collect(root / "seedless/swap/no_cue", range(6), cue=range(0))
    for name in ("configs", "seedless", "singles"):
        convert(root / name, root / "out", merge=name, to="arrow")
    return root / "out"


def opened(out, *names, labelled=False, **options):
    labels = [load_analysis(out / name) for name in names] if labelled else None
    return load_windows([out / name for name in names], labels=labels, **options)


def held_out_scenes(windows, scenes, share, **options):
    """Split, and check that none of `scenes`, which has one for each episode, is on both sides."""
    training, validation = windows.split(share, **options)
    assert sorted(training.episodes + validation.episodes) == windows.episodes
    trained_on, held_out = ({scenes[episode] for episode in half.episodes} for half in (training, validation))
    assert trained_on
    assert not trained_on & held_out
    return frozenset(held_out)


@pytest.mark.parametrize(("labelled", "by"), WAYS)
@pytest.mark.parametrize(
    ("names", "scenes"),
    [
        (["copies"], COPIES),
        (["copies", "control"], COPIES * 2),
        (["copies", "reversed"], [*COPIES, 3, 2, 1, 0]),
    ],
)
def test_copies_count_once_and_stay_on_one_side(out, names, scenes, labelled, by):
    windows = opened(out, *names, labelled=labelled)
    for share, count in ((0.2, 1), (0.5, 2)):
        draws = {held_out_scenes(windows, scenes, share, seed=seed, by=by) for seed in range(8)}
        assert {len(draw) for draw in draws} == {count}
        assert len(draws) > 1


@pytest.mark.parametrize("labelled", [False, True])
def test_copies_do_not_tie_the_seeds_of_other_tasks_together(out, labelled):
    windows = opened(out, "copies", "thirds", "plain", labelled=labelled)
    scenes = [*COPIES, *[30, 31, 32] * 4, *range(10, 22)]
    for seed in range(8):
        assert len(held_out_scenes(windows, scenes, 0.2, seed=seed, by="task")) == 1 + 1 + 2


def test_copies_alone_cannot_be_split(out):
    with pytest.raises(UsageError, match=r"of 1 scene\. Copies are one scene"):
        opened(out, "copies", episodes=[0, 2, 6]).split(0.5)


@pytest.mark.parametrize("by", [None, "task"])
def test_merged_configs_need_labels(out, by):
    with pytest.raises(UsageError, match=r"share the instruction 'Put it back.'.*Pass labels="):
        opened(out, "configs").split(0.3, by=by)
    assert len(opened(out, "configs", episodes=range(6)).split(0.3, by=by)[1].episodes) == 2

    for name, column in (("configs", "seed"), ("seedless", "source_episode")):
        scenes = load_analysis(out / name).episodes[column]
        for seed in range(8):
            assert held_out_scenes(opened(out, name, labelled=True), scenes, 0.3, seed=seed, by=by)


def test_a_merge_without_the_record_of_its_collections_splits_with_a_notice(out, tmp_path):
    def forget(manifest):
        for episode in manifest["dataset"]["episodes"]:
            del episode["content"], episode["collection"]

    edit_json(shutil.copytree(out / "configs", tmp_path / "configs") / "robomme.json", forget)
    with pytest.warns(UserWarning, match="merged by an earlier release.*Pass labels="):
        assert len(opened(tmp_path, "configs").split(0.3)[1].episodes) == 4


def test_joined_configs_without_seeds_say_that_indices_stand_for_them(out):
    with pytest.warns(UserWarning, match="shares an instruction.*Pass labels=") as caught:
        held_out_scenes(opened(out, "clean", "cluttered"), [*range(6)] * 2, 0.3)
    assert caught[0].filename == __file__
    held_out_scenes(opened(out, "clean", "cluttered", labelled=True), [*range(6), *range(1, 7)], 0.3)


@pytest.mark.parametrize("labelled", [False, True])
def test_tasks_of_one_episode_split_as_after_a_merge(out, labelled):
    warnings.filterwarnings("ignore", "no (validation|training) episode .* too few scenes")
    joined = opened(out, *(f"task{number}" for number in range(5)), labelled=labelled)
    merged = opened(out, "singles", labelled=labelled)
    for seed in range(8):
        held_out = joined.split(0.4, seed=seed)[1].episodes
        assert held_out == merged.split(0.4, seed=seed)[1].episodes
        assert len(held_out) == 2


@pytest.mark.parametrize("labelled", [False, True])
def test_two_configs_of_one_episode_are_still_one_scene(out, labelled):
    with pytest.raises(UsageError, match="of 1 scene"):
        opened(out, "copies", "control", labelled=labelled, episodes=[0, 12]).split(0.5)
