"""Which episodes to hold out for validation."""

import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from robomme_data.core.clocks import exact
from robomme_data.core.digests import digest_of
from robomme_data.core.wording import counted
from robomme_data.errors import UsageError
from robomme_data.formats.target import Store
from robomme_data.loaders.episodes import EpisodeRef, Episodes
from robomme_data.loaders.selection import plain_seed


def split_episodes(
    episodes: Episodes, chosen: Sequence[int], validation: float, seed: int, *, by_task: bool
) -> tuple[list[int], list[int]]:
    """The training and the validation episodes."""
    share, seed = float(exact("validation", validation)), plain_seed(seed)
    if share >= 1:
        raise UsageError(f"validation is the share to hold out, below 1, not {validation}")
    refs = {episode: episodes[episode] for episode in chosen}
    held_out = _of_every_task(refs, share, seed) if by_task else _of_all(refs, share, seed)
    if not 0 < len(held_out) < len(chosen):
        raise UsageError(f"cannot hold out a share of {validation} of 1 scene{' of each task' * by_task}")

    training = [episode for episode in chosen if episode not in held_out]
    validating = [episode for episode in chosen if episode in held_out]
    if unknown := [ref for ref in refs.values() if ref.seed is None]:
        _warn_of_unknown_seeds(unknown, {ref.store for ref in refs.values()})
    tasks = {episode: ref.task if by_task else ref.task_name for episode, ref in refs.items()}
    advice = "It has too few scenes." if by_task else 'Pass by="task" to hold out episodes of every task.'
    for side, members in (("validation", validating), ("training", training)):
        if lacking := set(tasks.values()) - {tasks[each] for each in members}:
            warnings.warn(f"no {side} episode for {', '.join(sorted(lacking))}. {advice}", stacklevel=3)
    return training, validating


def _held_out_count(share: float, count: int) -> int:
    return min(count - 1, max(1, round(share * count)))


def _of_all(refs: Mapping[int, EpisodeRef], share: float, seed: int) -> set[int]:
    """The draw is among the indices that episodes have in their own dataset, so labels do not change it."""
    shuffled = sorted({ref.index for ref in refs.values()}, key=lambda at: digest_of(seed, ("number", at)))
    indices = set(shuffled[: _held_out_count(share, len(shuffled))])
    drawn = {episode for episode, ref in refs.items() if ref.index in indices}
    return _with_whole_scenes(drawn, {episode: ref.seed for episode, ref in refs.items()}, seed)


def _of_every_task(refs: Mapping[int, EpisodeRef], share: float, seed: int) -> set[int]:
    """Whole scenes, in a drawn order, until each task has its share. Without a seed, an index is a scene."""
    tasks = {episode: ref.task for episode, ref in refs.items()}
    scenes: dict[tuple[str, int], list[int]] = {}
    for episode, ref in refs.items():
        scene_seed = ref.seed
        scenes.setdefault(("number", ref.index) if scene_seed is None else ("seed", scene_seed), []).append(
            episode
        )
    drawn = sorted(
        scenes.values(), key=lambda scene: min(digest_of(seed, ("number", refs[at].index)) for at in scene)
    )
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


def _with_whole_scenes(drawn: set[int], scene_seeds: Mapping[int, int | None], seed: int) -> set[int]:
    """Move each scene that the draw has cut to one side, keeping the size of the draw as well as possible."""
    scenes: dict[int, set[int]] = {}
    for episode, scene_seed in scene_seeds.items():
        if scene_seed is not None:
            scenes.setdefault(scene_seed, set()).add(episode)
    cut = [scene for scene in scenes.values() if scene & drawn and scene - drawn]
    cut.sort(key=lambda scene: (-len(scene & drawn) / len(scene), digest_of(seed, min(scene))))
    held_out = drawn.difference(*cut)
    for scene in cut:
        comes_closer = len(held_out) + len(scene) / 2 <= len(drawn)
        if not held_out or (comes_closer and len(held_out) + len(scene) < len(scene_seeds)):
            held_out |= scene
    return held_out


def _warn_of_unknown_seeds(unknown: Sequence[EpisodeRef], stores: Collection[Store]) -> None:
    """One collection never repeats a seed, but two of the same robot may."""
    robots = {store.info.features.state_names for store in stores}
    if len(stores) > len(robots) or any(store.is_merged for store in stores):
        advice = (
            "Their source recorded none."
            if unknown[0].labels_of_dataset
            else "Pass labels=load_analysis(...), which tells the seed and the task of each episode."
        )
        warnings.warn(
            f"several collections are joined, and the seeds of {counted(len(unknown), 'episode')} are "
            f"unknown, so episodes of one scene may be on both sides of the split. {advice}",
            stacklevel=4,
        )
