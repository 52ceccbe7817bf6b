"""Which episodes are held out for validation."""

import warnings
from collections.abc import Collection, Mapping, Sequence

from robomme_data.core.clocks import exact
from robomme_data.core.digests import digest_of
from robomme_data.core.wording import counted
from robomme_data.errors import UsageError
from robomme_data.formats.target import Store
from robomme_data.loaders.episodes import EpisodeRef, Episodes
from robomme_data.loaders.selection import plain_seed


def split_episodes(
    episodes: Episodes, chosen: Sequence[int], validation: float, seed: int
) -> tuple[list[int], list[int]]:
    """The training and the validation episodes.

    The draw is among the indices that episodes have in their own dataset, so labels do not change it.
    """
    share, seed = float(exact("validation", validation)), plain_seed(seed)
    if share >= 1:
        raise UsageError(f"validation is the share to hold out, below 1, not {validation}")
    refs = {episode: episodes[episode] for episode in chosen}
    shuffled = sorted({ref.index for ref in refs.values()}, key=lambda at: digest_of(seed, ("number", at)))
    drawn = set(shuffled[: min(len(shuffled) - 1, max(1, round(share * len(shuffled))))])
    scene_seeds = {episode: ref.seed for episode, ref in refs.items()}
    held_out = _with_whole_scenes({each for each in chosen if refs[each].index in drawn}, scene_seeds, seed)
    if not 0 < len(held_out) < len(chosen):
        raise UsageError(f"cannot hold out a share of {validation} of 1 scene")

    training = [episode for episode in chosen if episode not in held_out]
    validating = [episode for episode in chosen if episode in held_out]
    if unknown := [refs[episode] for episode in chosen if scene_seeds[episode] is None]:
        _warn_of_unknown_seeds(unknown, {ref.store for ref in refs.values()})
    for side, members in (("validation", validating), ("training", training)):
        if lacking := {ref.task_name for ref in refs.values()} - {refs[each].task_name for each in members}:
            advice = "Try another share or seed, or load and split each task on its own."
            warnings.warn(f"no {side} episode for {', '.join(sorted(lacking))}. {advice}", stacklevel=3)
    return training, validating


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
    """One collection never repeats a seed, but two may."""
    if len(stores) > 1 or any(store.is_merged for store in stores):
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
