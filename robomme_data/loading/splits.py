"""Which episodes to hold out for validation."""

import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from robomme_data.core.clocks import exact
from robomme_data.core.digests import digest_of
from robomme_data.core.errors import UsageError
from robomme_data.loading.episodes import Episodes
from robomme_data.loading.scenes import (
    Refs,
    Scene,
    drop_copies,
    find_scenes,
    has_copies,
    require_known_scenes,
    warn_of_unknown_seeds,
)
from robomme_data.loading.selection import plain_seed


def split_episodes(
    episodes: Episodes, chosen: Sequence[int], validation: float, seed: int, *, by_task: bool
) -> tuple[list[int], list[int]]:
    """Give the training and the validation episodes. No scene is in both."""
    share, seed = float(exact("validation", validation)), plain_seed(seed)
    if share >= 1:
        raise UsageError(f"validation is the share to hold out, below 1, not {validation}")
    refs = {episode: episodes[episode] for episode in chosen}
    require_known_scenes(refs)
    scenes = find_scenes(refs)
    if by_task:
        drawn = _draw_from_every_task(drop_copies(refs), scenes, share, seed)
    elif has_copies(refs) or len({ref.index for ref in refs.values()}) == 1:
        drawn = {scenes[number][0] for number in _draw_numbers(range(len(scenes)), share, seed)}
    else:  # by the indices that episodes have in their own dataset, so that labels change little
        indices = _draw_numbers({ref.index for ref in refs.values()}, share, seed)
        drawn = {episode for episode, ref in refs.items() if ref.index in indices}
        drawn = _with_whole_scenes(drawn, scenes, seed)
    held_out = {episode for scene in scenes if drawn.intersection(scene) for episode in scene}
    if not 0 < len(held_out) < len(chosen):
        of_what = "1 scene of each task" if by_task else "1 scene"
        raise UsageError(
            f"cannot hold out a share of {validation} of {of_what}. "
            f"Copies are one scene, and so are a task's episodes with one seed or index"
        )

    warn_of_unknown_seeds(refs)
    tasks = {episode: ref.task if by_task else ref.task_name for episode, ref in refs.items()}
    _warn_of_one_sided_tasks(tasks, scenes, held_out, by_task=by_task)
    training = [episode for episode in chosen if episode not in held_out]
    validating = [episode for episode in chosen if episode in held_out]
    return training, validating


def _held_out_count(share: float, count: int) -> int:
    return min(count - 1, max(1, round(share * count)))


def _draw_numbers(numbers: Collection[int], share: float, seed: int) -> set[int]:
    shuffled = sorted(numbers, key=lambda number: digest_of(seed, ("number", number)))
    return set(shuffled[: _held_out_count(share, len(shuffled))])


def _draw_from_every_task(refs: Refs, scenes: Sequence[Scene], share: float, seed: int) -> set[int]:
    """Take whole scenes, in a drawn order, until each task has its share of `refs`."""
    scenes = [[episode for episode in scene if episode in refs] for scene in scenes]
    tasks = {episode: ref.task for episode, ref in refs.items()}
    drawn = sorted(scenes, key=lambda scene: min(digest_of(seed, ("number", refs[at].index)) for at in scene))
    sizes, taken, held_out = Counter(tasks.values()), Counter[str](), set[int]()
    quotas = {task: _held_out_count(share, size) for task, size in sizes.items()}
    all_but_one = {task: size - 1 for task, size in sizes.items()}
    # A task exceeds its share only where another would get no scene otherwise.
    for limits in (quotas, all_but_one):
        for task in sorted(sizes, key=lambda task: (sizes[task], task)):
            wanted = quotas[task] if limits is quotas else 1
            for scene in drawn:
                if taken[task] >= wanted:
                    break
                if scene[0] not in held_out and any(tasks[episode] == task for episode in scene):
                    added = Counter(tasks[episode] for episode in scene)
                    if all(taken[each] + count <= limits[each] for each, count in added.items()):
                        taken += added
                        held_out.update(scene)
    return held_out


def _with_whole_scenes(drawn: set[int], scenes: Sequence[Scene], seed: int) -> set[int]:
    """Move each scene that the draw has cut to one side, keeping the size of the draw as well as possible."""
    total = sum(map(len, scenes))
    cut = [scene for scene in map(set, scenes) if scene & drawn and scene - drawn]
    cut.sort(key=lambda scene: (-len(scene & drawn) / len(scene), digest_of(seed, min(scene))))
    held_out = drawn.difference(*cut)
    for scene in cut:
        comes_closer = len(held_out) + len(scene) / 2 <= len(drawn)
        if not held_out or (comes_closer and len(held_out) + len(scene) < total):
            held_out |= scene
    return held_out


def _warn_of_one_sided_tasks(
    tasks: Mapping[int, str], scenes: Sequence[Scene], held_out: set[int], *, by_task: bool
) -> None:
    scene_counts = Counter[str]()
    for scene in scenes:
        scene_counts.update({tasks[episode] for episode in scene})
    for side, members in (("validation", held_out), ("training", tasks.keys() - held_out)):
        lacking = sorted(set(tasks.values()) - {tasks[episode] for episode in members})
        if not lacking:
            continue
        if by_task or all(scene_counts[task] == 1 for task in lacking):
            advice = "It has too few scenes."
        else:
            advice = 'Pass by="task" to hold out episodes of every task.'
        warnings.warn(f"no {side} episode for {', '.join(lacking)}. {advice}", stacklevel=4)
