"""Which episodes are held out."""

import warnings

import numpy as np
import pytest

from robomme_data import UsageError, load_analysis, load_windows
from tests.fixtures.collections import recordings, write_collection
from tests.running import convert

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SEEDS = {
    "first": range(10),
    "shifted": range(1, 11),  # as when one seed failed: no episode has its partner's index
    "other": range(50, 60),
}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """A dataset for each of SEEDS, and "merged", whose two tasks have the seeds of the first two."""
    root = tmp_path_factory.mktemp("splits")
    for name, seeds in SEEDS.items():
        episodes = recordings(10, captures=3, cameras=("cam_head",), size=(16, 16), instruction=name)
        tree = root / ("rest" if name == "other" else "tree")
        source = write_collection(tree / name / "demo_clean", episodes, sidecars=False)
        (source / "seed.txt").write_text(" ".join(map(str, seeds)))
        convert(source, root / "out", name=name, to="arrow")
    convert(root / "tree", root / "out", merge="merged", to="arrow")
    return root / "out"


def opened(out, *names, labelled=False, **options):
    labels = [load_analysis(out / name) for name in names] if labelled else None
    return load_windows([out / name for name in names], labels=labels, **options)


def held_out(windows, share=0.2, seed=0):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        training, validation = windows.split(share, seed=seed)
    assert sorted(training.episodes + validation.episodes) == sorted(windows.episodes)
    return validation.episodes


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("spell", [int, float, np.int64, np.uint8, np.array])
def test_the_held_out_episodes_are_those_of_the_first_release(out, labelled, spell):
    windows = opened(out, "first", labelled=labelled)
    assert [windows.split(0.2, seed=spell(seed))[1].episodes for seed in range(3)] == [[1, 3], [2, 4], [0, 3]]


@pytest.mark.parametrize("second", ["first", "other"])
def test_labels_change_nothing_where_no_scene_is_cut(out, second):
    plain, labelled = (opened(out, "first", second, labelled=flag) for flag in (False, True))
    for seed in range(8):
        assert held_out(labelled, seed=seed) == held_out(plain, seed=seed)


@pytest.mark.parametrize("names", [("first", "shifted"), ("merged",)])
def test_labels_bring_the_episodes_of_one_seed_together_and_move_no_other(out, names):
    plain, labelled = (opened(out, *names, labelled=flag) for flag in (False, True))
    seeds, moved = [*SEEDS["first"], *SEEDS["shifted"]], 0
    for seed in range(8):
        before, after = (set(held_out(windows, 0.3, seed)) for windows in (plain, labelled))
        for scene in ({at for at, each in enumerate(seeds) if each == one} for one in set(seeds)):
            assert scene & after in (set(), scene)
            assert scene & before not in (set(), scene) or scene & after == scene & before
        assert abs(len(after) - len(before)) <= 1
        moved += after != before
    assert moved


@pytest.mark.parametrize("share", [0.01, 0.5, 0.99])
def test_neither_side_is_left_empty(out, share):
    windows = opened(out, "merged", labelled=True, episodes=[1, 2, 10, 11])
    assert {tuple(held_out(windows, share, seed)) for seed in range(12)} == {(1, 10), (2, 11)}
    with pytest.raises(UsageError, match="of 1 scene"):
        opened(out, "merged", labelled=True, episodes=[1, 10]).split(share)


@pytest.mark.parametrize("names", [("first", "shifted"), ("merged",)])
def test_joined_collections_warn_unless_their_seeds_are_known(out, names):
    with pytest.warns(UserWarning, match="seeds of 20 episodes are unknown.*Pass labels") as caught:
        opened(out, *names).split(0.5)
    assert caught[0].filename == __file__
    opened(out, *names, labelled=True).split(0.5)


@pytest.mark.parametrize("names", [("first", "other"), ("merged",)])
def test_a_task_without_a_validation_episode_is_named(out, names):
    windows = opened(out, *names, labelled=True, episodes=[0, 1, 2, 17, 18, 19])
    with pytest.warns(UserWarning, match="no validation episode for") as caught:
        (episode,) = windows.split(0.1)[1].episodes
    assert ("for first" in str(caught[0].message)) == (episode >= 10)


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("names", [("first", "shifted"), ("merged",)])
@pytest.mark.parametrize(("episodes", "counts"), [(None, [2, 2]), ([*range(10), 13, 14], [2, 1])])
def test_a_split_by_task_holds_out_the_share_of_each_in_whole_scenes(out, names, labelled, episodes, counts):
    warnings.filterwarnings("ignore", "several collections are joined")
    windows, draws = opened(out, *names, labelled=labelled, episodes=episodes), set()
    scenes = [*SEEDS["first"], *SEEDS["shifted"]] if labelled else [*range(10)] * 2
    scenes = scenes if labelled or len(names) > 1 else range(20)  # a merged dataset repeats no index
    for seed in range(8):
        training, validation = windows.split(0.2, seed=seed, by="task")
        assert sorted(training.episodes + validation.episodes) == windows.episodes
        assert {task: len(each) for task, each in validation.tasks.items()} == dict(
            zip(("first", "shifted"), counts, strict=True)
        )
        assert not {scenes[each] for each in training.episodes} & {
            scenes[each] for each in validation.episodes
        }
        draws.add(tuple(validation.episodes))
    assert len(draws) > 3


def test_a_task_with_one_episode_stays_in_training_and_is_named(out):
    windows = opened(out, "first", "other", labelled=True, episodes=[0, 1, 2, 15])
    with pytest.warns(UserWarning, match="no validation episode for other. It has too few scenes"):
        assert list(windows.split(0.5, by="task")[0].tasks) == ["first", "other"]
