"""Which episodes are held out."""

import warnings

import numpy as np
import pytest

from robomme_data import UsageError, load_analysis, load_windows
from tests.fixtures.collections import recordings, write_collection
from tests.running import convert

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning")]

SEEDS = {
    "first": range(10),
    "shifted": range(1, 11),  # as when one seed failed: no episode has its partner's index
    "other": range(50, 60),
}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """A dataset for each of SEEDS, and "merged", whose two tasks have the seeds of the first two."""
    root = tmp_path_factory.mktemp("splits")
    for captures, (name, seeds) in enumerate(SEEDS.items(), 3):  # so that no episode is a copy
        episodes = recordings(10, captures=captures, cameras=("cam_head",), size=(16, 16), instruction=name)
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


# What the release that wrote format 2 held out, at a share of 0.2 and the seeds 0 and 1.
RELEASED = {
    ("first", False, None): [[1, 3], [2, 4]],
    ("first", False, "task"): [[1, 3], [2, 4]],
    ("first", True, None): [[1, 3], [2, 4]],
    ("first", True, "task"): [[1, 3], [2, 4]],
    ("first shifted", False, None): [[1, 3, 11, 13], [2, 4, 12, 14]],
    ("first shifted", False, "task"): [[1, 3, 11, 13], [2, 4, 12, 14]],
    ("first shifted", True, None): [[2, 3, 11, 12], [2, 4, 11, 13]],
    ("first shifted", True, "task"): [[3, 4, 12, 13], [2, 3, 11, 12]],
    ("first other", False, None): [[1, 3, 11, 13], [2, 4, 12, 14]],
    ("first other", False, "task"): [[1, 3, 11, 13], [2, 4, 12, 14]],
    ("first other", True, None): [[1, 3, 11, 13], [2, 4, 12, 14]],
    ("first other", True, "task"): [[1, 3, 11, 13], [2, 4, 12, 14]],
    ("merged", False, None): [[1, 3, 16, 17], [2, 10, 12, 17]],
    ("merged", False, "task"): [[1, 3, 16, 17], [2, 4, 10, 12]],
    ("merged", True, None): [[3, 8, 12, 17], [2, 3, 11, 12]],
    ("merged", True, "task"): [[3, 8, 12, 17], [2, 3, 11, 12]],
}


@pytest.mark.parametrize(("names", "labelled", "by"), RELEASED)
def test_datasets_without_copies_keep_their_released_split(out, names, labelled, by):
    windows = opened(out, *names.split(), labelled=labelled)
    splits = [windows.split(0.2, seed=seed, by=by)[1].episodes for seed in range(2)]
    assert splits == RELEASED[names, labelled, by]


def test_labels_change_nothing_where_no_scene_is_cut(out):
    plain, labelled = (opened(out, "first", "other", labelled=flag) for flag in (False, True))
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
        opened(out, "merged", labelled=True, episodes=[1]).split(share)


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
