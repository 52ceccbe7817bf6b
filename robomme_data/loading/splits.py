"""Choose the episodes to hold out for validation, such that no scene is on both sides.

Every random order here comes from sorting by a digest, so a split is the same on every machine and with every
version of NumPy. Changing what goes into a digest would change the splits of our users.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from robomme_data.core.clocks import as_fraction
from robomme_data.core.digests import digest_values
from robomme_data.core.errors import UsageError, warn_user
from robomme_data.loading.episodes import Episodes
from robomme_data.loading.scenes import (
    RefsByEpisode,
    Scene,
    drop_copies,
    find_scenes,
    has_copies,
    require_known_scenes,
    warn_of_unknown_seeds,
)


def split_episodes(
    episodes: Episodes, chosen: Sequence[int], validation: float, random_seed: int, *, by_task: bool
) -> tuple[list[int], list[int]]:
    """Divide the chosen episodes, and return those for training and those for validation."""
    share = float(as_fraction("validation", validation))
    if share >= 1:
        raise UsageError(f"validation is the share to hold out, so it must be below 1, not {validation}")
    refs = {episode: episodes[episode] for episode in chosen}
    require_known_scenes(refs)
    scenes = find_scenes(refs)

    draw = _draw_from_every_task if by_task else _draw_from_all_tasks
    drawn = draw(refs, scenes, share, random_seed)
    held_out: set[int] = set()
    for scene in scenes:
        if drawn.intersection(scene):
            held_out.update(scene)
    if not 0 < len(held_out) < len(chosen):
        too_few = "1 scene of each task" if by_task else "1 scene"
        raise UsageError(
            f"cannot hold out a share of {validation} of {too_few}. "
            "Copies are one scene, and so are a task's episodes with the same seed or index. "
            "Add episodes, or train without a split"
        )

    warn_of_unknown_seeds(refs)
    _warn_of_one_sided_tasks(refs, scenes, held_out, by_task=by_task)
    training_episodes = [episode for episode in chosen if episode not in held_out]
    validation_episodes = [episode for episode in chosen if episode in held_out]
    return training_episodes, validation_episodes


def _draw_from_all_tasks(
    refs: RefsByEpisode, scenes: Sequence[Scene], share: float, random_seed: int
) -> set[int]:
    indices = {ref.index for ref in refs.values()}
    if has_copies(refs) or len(indices) == 1:
        scene_numbers = _draw_numbers(range(len(scenes)), share, random_seed)
        return set().union(*(scenes[number] for number in scene_numbers))
    # Drawing by the index within each dataset gives almost the same split with labels as without them.
    drawn_indices = _draw_numbers(indices, share, random_seed)
    drawn = {episode for episode, ref in refs.items() if ref.index in drawn_indices}
    return _round_to_whole_scenes(drawn, scenes, random_seed)


def _round_to_whole_scenes(drawn: set[int], scenes: Sequence[Scene], random_seed: int) -> set[int]:
    """Move each partly drawn scene to one side, and keep the number of drawn episodes as well as possible."""
    partly_drawn = [scene for scene in map(set, scenes) if scene & drawn and scene - drawn]

    def rank_most_drawn_first(scene: set[int]) -> tuple[float, str]:
        drawn_share = len(scene & drawn) / len(scene)
        return -drawn_share, digest_values(random_seed, min(scene))

    episode_count = sum(map(len, scenes))
    held_out = drawn.difference(*partly_drawn)
    for scene in sorted(partly_drawn, key=rank_most_drawn_first):
        comes_closer = len(held_out) + len(scene) / 2 <= len(drawn)
        leaves_training_episodes = len(held_out) + len(scene) < episode_count
        if not held_out or (comes_closer and leaves_training_episodes):
            held_out |= scene
    return held_out


def _draw_from_every_task(
    refs: RefsByEpisode, scenes: Sequence[Scene], share: float, random_seed: int
) -> set[int]:
    """Take whole scenes, in a random order, until each task has its share. Copies count once."""
    refs = drop_copies(refs)

    def rank_randomly(scene: Scene) -> str:
        return min(_rank_number(refs[episode].index, random_seed) for episode in scene)

    scenes_without_copies = []
    for scene in scenes:
        scenes_without_copies.append([episode for episode in scene if episode in refs])
    tasks = {episode: ref.task_or_instruction for episode, ref in refs.items()}
    draw = _TaskDraw(tasks, sorted(scenes_without_copies, key=rank_randomly))

    sizes = Counter(tasks.values())
    smallest_first = sorted(sizes, key=lambda task: (sizes[task], task))
    quotas = {task: _count_held_out(share, size) for task, size in sizes.items()}
    for task in smallest_first:
        draw.take_scenes(task, wanted=quotas[task], limits=quotas)
    # A scene may span tasks. So a task exceeds its quota if another would otherwise get no scene at all.
    all_but_one = {task: size - 1 for task, size in sizes.items()}
    for task in smallest_first:
        draw.take_scenes(task, wanted=1, limits=all_but_one)
    return draw.held_out


class _TaskDraw:
    """The scenes that a split by task has held out so far."""

    def __init__(self, tasks: Mapping[int, str], shuffled_scenes: Sequence[Scene]) -> None:
        self._tasks = tasks
        self._shuffled_scenes = shuffled_scenes
        self._held_out_counts = Counter[str]()
        self.held_out: set[int] = set()

    def take_scenes(self, task: str, wanted: int, limits: Mapping[str, int]) -> None:
        """Hold out scenes until `task` has `wanted` episodes there. No task may get more than its limit."""
        for scene in self._shuffled_scenes:
            if self._held_out_counts[task] >= wanted:
                return
            added_counts = Counter(self._tasks[episode] for episode in scene)
            if task not in added_counts or self.held_out.issuperset(scene):
                continue
            if all(
                self._held_out_counts[name] + count <= limits[name] for name, count in added_counts.items()
            ):
                self._held_out_counts += added_counts
                self.held_out.update(scene)


def _draw_numbers(numbers: Collection[int], share: float, random_seed: int) -> set[int]:
    shuffled = sorted(numbers, key=lambda number: _rank_number(number, random_seed))
    return set(shuffled[: _count_held_out(share, len(shuffled))])


def _rank_number(number: int, random_seed: int) -> str:
    return digest_values(random_seed, ("number", number))


def _count_held_out(share: float, count: int) -> int:
    """Return the share of `count`, rounded. It is at least one, but never all."""
    return min(count - 1, max(1, round(share * count)))


def _warn_of_one_sided_tasks(
    refs: RefsByEpisode, scenes: Sequence[Scene], held_out: set[int], *, by_task: bool
) -> None:
    tasks = {episode: ref.task_or_instruction if by_task else ref.task_name for episode, ref in refs.items()}
    scene_counts = Counter[str]()
    for scene in scenes:
        scene_counts.update({tasks[episode] for episode in scene})

    sides = {"validation": held_out, "training": tasks.keys() - held_out}
    for side, side_episodes in sides.items():
        missing_tasks = sorted(set(tasks.values()) - {tasks[episode] for episode in side_episodes})
        if not missing_tasks:
            continue
        if by_task or all(scene_counts[task] == 1 for task in missing_tasks):
            advice = "It has too few scenes."
        else:
            advice = 'Pass by="task" to hold out episodes of every task.'
        warn_user(f"no {side} episode for {', '.join(missing_tasks)}. {advice}")
