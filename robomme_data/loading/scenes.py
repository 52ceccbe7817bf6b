"""Find the episodes that show the same scene, and so must stay on one side of a split.

Two episodes show one *scene* if they are copies, which have the same states, actions and frames. They also do
if they belong to one task and have the same scene seed or, without seeds, the same number.

Both rules work through *traits*. A trait is a value such as `("seed", 7)`, and episodes that share one are
put into the same group.
"""

from collections.abc import Hashable, Mapping, Sequence

from robomme_data.core.errors import UsageError, warn_user
from robomme_data.loading.episodes import EpisodeRef

Scene = list[int]  # The episodes that show it.
RefsByEpisode = Mapping[int, EpisodeRef]

_PASS_LABELS = "Pass labels=load_analysis(...) to load_windows, which tells the seed of each episode."


def find_scenes(refs: RefsByEpisode) -> list[Scene]:
    """Group the episodes by the scene that they show."""
    task_numbers = _number_tasks(refs)
    traits: dict[int, list[Hashable]] = {}
    for episode, ref in refs.items():
        scene_of_task = (task_numbers[episode], _identify_scene_in_task(ref))
        traits[episode] = [scene_of_task, _identify_content(episode, ref)]
    scenes = _group_by_traits(traits)
    if has_copies(refs):  # The next step would then tie the seeds of all tasks into very few scenes.
        return scenes

    # What looks like two tasks may be two configs of one task. To be safe, join equal seeds across tasks too.
    for episode, ref in refs.items():
        traits[episode].append(("index", ref.index) if ref.scene_seed is None else ("seed", ref.scene_seed))
    scenes_across_tasks = _group_by_traits(traits)
    can_still_split = len(scenes_across_tasks) > 1
    return scenes_across_tasks if can_still_split else scenes


def has_copies(refs: RefsByEpisode) -> bool:
    """Return whether any two of these episodes are copies of each other."""
    contents = {_identify_content(episode, ref) for episode, ref in refs.items()}
    return len(contents) < len(refs)


def drop_copies(refs: RefsByEpisode) -> dict[int, EpisodeRef]:
    """Return the episodes without those that copy an earlier episode of the same task."""
    first_episodes: dict[Hashable, int] = {}
    for episode, ref in refs.items():
        first_episodes.setdefault((ref.task_or_instruction, _identify_content(episode, ref)), episode)
    return {episode: refs[episode] for episode in first_episodes.values()}


def require_known_scenes(refs: RefsByEpisode) -> None:
    """Raise `UsageError` if merged collections share an instruction, and no labels tell their scenes."""
    first_collections: dict[tuple[int, str], int | None] = {}
    for ref in refs.values():
        instruction = ref.info.task
        first_collection = first_collections.setdefault((ref.dataset, instruction), ref.info.collection)
        if ref.info.collection != first_collection and not ref.dataset_labels:
            raise UsageError(
                f"{ref.store.info.name} merges collections that share the instruction {instruction!r}, "
                f"so a scene could be on both sides of the split. {_PASS_LABELS}"
            )


def warn_of_unknown_seeds(refs: RefsByEpisode) -> None:
    """Warn if only the episode indices stand for the scenes, in a case where they may not match."""
    unseeded_instructions = {ref.info.task for ref in refs.values() if ref.scene_seed is None}
    first_recordings: dict[str, str] = {}  # Datasets with equal recordings agree at every index.
    for ref in refs.values():
        instruction = ref.info.task
        if instruction not in unseeded_instructions:
            continue
        dataset = ref.store.info
        first_recordings.setdefault(instruction, dataset.recordings)
        if ref.store.is_merged and ref.info.collection is None:
            cause = f"{dataset.name} was merged by an earlier release, which did not record its collections"
        elif dataset.recordings != first_recordings[instruction]:
            cause = f"{dataset.name} shares an instruction with another dataset"
        else:
            continue
        advice = "A source recorded no seeds." if ref.dataset_labels else _PASS_LABELS
        warn_user(
            f"{cause}. Without seeds, the split assumes that different indices are different scenes. {advice}"
        )
        return


def _number_tasks(refs: RefsByEpisode) -> dict[int, int]:
    """Return a task number for each episode.

    Collections are of one task if they share an instruction or, by their labels, the name of a task.
    """
    traits: dict[int, list[Hashable]] = {}
    for episode, ref in refs.items():
        traits[episode] = [("collection", ref.dataset, ref.info.collection), ("instruction", ref.info.task)]
        if ref.dataset_labels:
            traits[episode].append(("name", ref.dataset_labels.episodes["task_name"][ref.index]))
    task_numbers: dict[int, int] = {}
    for task_number, episodes in enumerate(_group_by_traits(traits)):
        task_numbers |= dict.fromkeys(episodes, task_number)
    return task_numbers


def _identify_scene_in_task(ref: EpisodeRef) -> Hashable:
    if ref.scene_seed is not None:
        return "seed", ref.scene_seed
    # Merging gives the episodes new numbers, and only the labels keep the numbers that they had.
    if ref.dataset_labels and ref.store.is_merged and ref.info.collection is not None:
        return "number", ref.dataset_labels.episodes["source_episode"][ref.index]
    return "number", ref.index


def _identify_content(episode: int, ref: EpisodeRef) -> Hashable:
    # Formats 1 and 2 record no digest of the content, so none of their episodes counts as a copy.
    return "content", ref.info.content or episode


def _group_by_traits(traits: Mapping[int, Sequence[Hashable]]) -> list[list[int]]:
    """Group the episodes that share a trait, directly or through other episodes."""
    episodes_by_trait: dict[Hashable, list[int]] = {}
    for episode, episode_traits in traits.items():
        for trait in episode_traits:
            episodes_by_trait.setdefault(trait, []).append(episode)

    groups = []
    grouped: set[int] = set()
    for first_episode in traits:
        group = []
        waiting = [first_episode]
        while waiting:
            episode = waiting.pop()
            if episode in grouped:
                continue
            grouped.add(episode)
            group.append(episode)
            for trait in traits[episode]:
                waiting += episodes_by_trait.pop(trait, [])
        if group:
            groups.append(group)
    return groups
