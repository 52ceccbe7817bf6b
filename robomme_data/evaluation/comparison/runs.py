"""Sort episodes into runs and tasks.

A *run* is one column of the comparison: one policy, evaluated on some tasks with one or more seeds. The user
names the runs. If the files under one name have several policies, checkpoints or settings, each becomes a
run of its own, such as `ours/ckpt30000`. So nothing but scenes, seeds and tasks is ever averaged.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from robomme_data.core.tasks.spec import TaskSpec, find_built_in_spec
from robomme_data.core.wording import format_count
from robomme_data.evaluation.comparison.episodes import (
    BENCHMARK,
    BUFFER,
    CHECKPOINT,
    HISTORY,
    SPLIT,
    EvaluatedEpisode,
    Origin,
)
from robomme_data.evaluation.comparison.grouping import group_by, natural_sort_key
from robomme_data.evaluation.comparison.notices import NoticeCollector, list_names
from robomme_data.evaluation.comparison.readers.rmbench import RANDOMIZED_CONFIG
from robomme_data.evaluation.comparison.readers.robomme import NO_SUBGOALS, OOD_SPLIT, SUBGOALS
from robomme_data.evaluation.comparison.seeds import group_by_seed, is_unfinished
from robomme_data.evaluation.comparison.specs import list_built_in_namesakes

MEAN = "mean"  # The tables list the mean over tasks as a task of this name.

_TASK_LABELS = (CHECKPOINT, HISTORY, BUFFER)  # Each task of one run may have its own.

_Episodes = list[EvaluatedEpisode]
_NamedEpisodes = tuple[str, _Episodes]
_LabelReader = Callable[[Origin], Mapping[str, str]]


@dataclass(frozen=True)
class TaskResults:
    """The episodes of one task in one run.

    Attributes:
        seeds: The episodes of each seed.
        setting: The conditions of the evaluation, such as the split and the step limit.
        suite: The group of tasks that this one belongs to, or "".
        chance: The success of perfect motion without memory, if the task's spec knows it.
        finished: Whether a seed has played all its episodes.
        score_scale: The top of the scale of the scores, if the scores tell it.
    """

    seeds: Mapping[str, Sequence[EvaluatedEpisode]]
    setting: Mapping[str, str]
    suite: str
    chance: float | None
    finished: bool
    score_scale: float | None

    @property
    def episodes(self) -> _Episodes:
        """The episodes of all seeds."""
        return list(chain.from_iterable(self.seeds.values()))

    @property
    def benchmark(self) -> str:
        """The name of the task's benchmark, or "" if the files do not say."""
        return self.setting.get(BENCHMARK, "")

    @property
    def has_episode_count(self) -> bool:
        """Whether the number of episodes is known, which an interval and a test need."""
        return not any(episode.is_bare_rate for episode in self.episodes)

    def select(self, condition: Callable[[EvaluatedEpisode], bool]) -> "TaskResults":
        """Return a copy with only the episodes that meet `condition`. A seed without any is dropped."""
        seeds = {seed: list(filter(condition, episodes)) for seed, episodes in self.seeds.items()}
        return replace(self, seeds={seed: episodes for seed, episodes in seeds.items() if episodes})

    def drop_errors(self) -> "TaskResults":
        """Return a copy without the episodes in which the evaluation itself failed."""
        return self.select(lambda episode: not episode.error)


@dataclass(frozen=True)
class RunResults:
    """The results of one run.

    Attributes:
        name: The user's name, followed by the labels that distinguish the runs under that name.
        tasks: The results of each task, sorted by suite and then by name.
        finished: Whether the evaluator finished all tasks and episodes.
    """

    name: str
    tasks: Mapping[str, TaskResults]
    finished: bool


def make_runs(episodes_by_name: Mapping[str, _Episodes], notices: list[str]) -> list[RunResults]:
    """Return the runs among the episodes of each of the user's names, and append to `notices`."""
    all_episodes = list(chain.from_iterable(episodes_by_name.values()))
    _require_no_task_named_mean(all_episodes)
    # A task has one spelling in all runs, whatever its letter case is in each file.
    task_names = sorted({episode.origin.task for episode in all_episodes})
    spellings = {task.casefold(): task for task in task_names}

    runs = []
    for user_name, episodes in episodes_by_name.items():
        named_runs = _split_into_runs(user_name, episodes)
        if len(named_runs) > 1:
            run_names = list_names(run_name for run_name, _ in named_runs)
            notices.append(f"{user_name}: its files hold {len(named_runs)} runs: {run_names}.")
        for run_name, run_episodes in named_runs:
            by_task = group_by(run_episodes, lambda episode: spellings[episode.origin.task.casefold()])
            runs.append(_make_run(run_name, by_task, notices))
    return runs


def find_shared_tasks(tasks_of_runs: Sequence[Mapping[str, TaskResults]]) -> list[str]:
    """Return the names of the tasks that all runs have, in one and the same benchmark.

    Two benchmarks may have different tasks of the same name, such as `swap_T`.
    """
    shared_tasks = []
    for name in tasks_of_runs[0]:
        if all(name in tasks for tasks in tasks_of_runs):
            benchmarks = {tasks[name].benchmark for tasks in tasks_of_runs} - {""}
            if len(benchmarks) <= 1:
                shared_tasks.append(name)
    return shared_tasks


def _require_no_task_named_mean(episodes: _Episodes) -> None:
    for episode in episodes:
        if episode.origin.task == MEAN:
            advice = "Rename the task, or remove the totals."
            raise episode.origin.file.make_error(f"has a task named {MEAN}", advice=advice)


def _split_into_runs(name: str, episodes: _Episodes) -> list[_NamedEpisodes]:
    """Return the name and the episodes of each run.

    Each task may have its own checkpoint and setting, so those split a run only if they differ within a task.
    """
    runs = []
    policy_keys = _find_varying_keys([episodes], _read_policy_labels)
    for policy_name, policy_episodes in _split_by_labels(name, episodes, _read_policy_labels, policy_keys):
        tasks = group_by(policy_episodes, lambda episode: episode.origin.task.casefold())
        task_keys = _find_varying_keys(tasks.values(), _read_task_labels)
        runs += _split_by_labels(policy_name, policy_episodes, _read_task_labels, task_keys)
    return runs


def _read_policy_labels(origin: Origin) -> dict[str, str]:
    labels = {key: label for key, label in origin.run_labels.items() if key not in _TASK_LABELS}
    # An empty label splits no run, so an oracle could otherwise join a file that says nothing of subgoals.
    labels.setdefault(SUBGOALS, NO_SUBGOALS)
    return labels


def _read_task_labels(origin: Origin) -> dict[str, str]:
    """Return a task's own labels and settings, as a run's name shows them: `ckpt9`, `max_steps=300`."""
    labels = {key: origin.run_labels.get(key, "") for key in _TASK_LABELS}
    for key, value in origin.setting.items():
        labels[key] = f"{key}={value}" if value else ""
    return labels


def _find_varying_keys(groups: Iterable[_Episodes], read_labels: _LabelReader) -> list[str]:
    """Return the keys that have several labels within one of the groups, in the order of the labels."""
    is_varying: dict[str, bool] = defaultdict(bool)
    for episodes in groups:
        labels_by_key = defaultdict(set)
        for episode in episodes:
            for key, label in read_labels(episode.origin).items():
                labels_by_key[key].add(label)
        for key, labels in labels_by_key.items():
            is_varying[key] |= len(labels - {""}) > 1
    return [key for key in is_varying if is_varying[key]]


def _split_by_labels(
    name: str, episodes: _Episodes, read_labels: _LabelReader, keys: list[str]
) -> list[_NamedEpisodes]:
    """Split the episodes by their labels under `keys`, and name each group `name/label/label`."""

    def select_labels(episode: EvaluatedEpisode) -> tuple[str, ...]:
        labels = read_labels(episode.origin)
        return tuple(labels.get(key, "") for key in keys)

    def make_name(labels: tuple[str, ...]) -> str:
        return "/".join([name, *filter(None, labels)])

    groups = group_by(episodes, select_labels)
    # The groups are sorted, so that the order of the files does not matter.
    sorted_labels = sorted(groups, key=lambda labels: natural_sort_key(make_name(labels)))
    return [(make_name(labels), groups[labels]) for labels in sorted_labels]


def _make_run(name: str, episodes_by_task: Mapping[str, _Episodes], notices: list[str]) -> RunResults:
    collector = NoticeCollector()
    tasks = {task: _make_task(task, episodes_by_task[task], collector) for task in sorted(episodes_by_task)}
    order = sorted(tasks, key=lambda task: tasks[task].suite)
    tasks = {task: tasks[task] for task in order}
    episodes = list(chain.from_iterable(task.episodes for task in tasks.values()))

    evaluator_finished = all(episode.origin.finished for episode in episodes)
    finished = evaluator_finished and all(task.finished for task in tasks.values())
    if not finished:
        notices.append(f"{name}: the evaluation is unfinished, so its figures may change.")
    _note_checkpoints_and_subgoals(episodes, collector)
    notices += collector.format(name)
    if any(episode.error for episode in episodes):
        notices.append(f"{name}: {_describe_errors(episodes)}")
    return RunResults(name, tasks, finished)


def _note_checkpoints_and_subgoals(episodes: _Episodes, notices: NoticeCollector) -> None:
    all_labels = [episode.origin.run_labels for episode in episodes]
    checkpoints = {labels.get(CHECKPOINT, "") for labels in all_labels} - {""}
    if len(checkpoints) > 1:
        notices.add("its tasks have different checkpoints", *sorted(checkpoints))
    histories = {labels.get(HISTORY, "") for labels in all_labels} - {""}
    if len(histories) > 1:
        notices.add("its tasks have different histories", *sorted(histories))
    subgoal_sources = {labels.get(SUBGOALS, NO_SUBGOALS) for labels in all_labels} - {NO_SUBGOALS}
    if subgoal_sources:
        notices.add("it was given subgoals by", *sorted(subgoal_sources))


def _describe_errors(episodes: _Episodes) -> str:
    tasks_of_errors = [episode.origin.task for episode in episodes if episode.error]
    share = f"{len(tasks_of_errors):,} of {format_count(len(episodes), 'episode')}"
    return (
        f"{share} ended in an infrastructure error, in {list_names(tasks_of_errors)}. "
        "The rates count them as failures. The differences and tests leave them out."
    )


def _make_task(name: str, episodes: _Episodes, notices: NoticeCollector) -> TaskResults:
    unsorted_seeds = group_by_seed(episodes, notices)
    seeds = {label: _sort_episodes(unsorted_seeds[label]) for label in sorted(unsorted_seeds)}
    finished = not all(map(is_unfinished, seeds.values()))
    if finished:
        seeds = _drop_unfinished_seeds(name, seeds, notices)
    else:
        for seed_episodes in seeds.values():
            notices.add("unfinished tasks", f"{name} ({_describe_progress(seed_episodes)})")
    _note_seeds(name, seeds, notices)

    kept_episodes = list(chain.from_iterable(seeds.values()))
    origin = kept_episodes[0].origin
    setting = _merge_settings(kept_episodes)
    spec = origin.file.options.specs.find(name, setting.get(BENCHMARK, ""))
    default_suite = spec.suite if spec else ""
    scene_count = _find_scene_count(spec, setting)
    if scene_count:
        statement = (
            "many seeds draw the same scene, so intervals and tests count no more episodes than scenes in"
        )
        notices.add(statement, f"{name} ({format_count(scene_count, 'scene')})")
        seeds = {label: _mark_copies(seed_episodes, scene_count) for label, seed_episodes in seeds.items()}
    return TaskResults(
        seeds=seeds,
        setting=setting,
        suite=origin.suite or default_suite,
        chance=_find_chance(spec, setting, notices),
        finished=finished,
        score_scale=_find_score_scale(kept_episodes),
    )


def _sort_episodes(episodes: _Episodes) -> _Episodes:
    """Return the episodes in a fixed order, so that not even rounding depends on which file holds which."""
    return sorted(episodes, key=lambda episode: (episode.scene, episode.number, episode.success))


def _drop_unfinished_seeds(
    task: str, seeds: Mapping[str, _Episodes], notices: NoticeCollector
) -> dict[str, _Episodes]:
    """Return the finished seeds. An unfinished one would weigh as much as they do, with few episodes."""
    finished_seeds = {}
    for label, episodes in seeds.items():
        if is_unfinished(episodes):
            notices.add("unfinished seeds are left out", f"{task} {label} ({_describe_progress(episodes)})")
        else:
            finished_seeds[label] = episodes
    return finished_seeds


def _describe_progress(episodes: _Episodes) -> str:
    expected = episodes[0].origin.expected_episodes or "its"
    return f"{len(episodes)} of {expected} episodes"


def _note_seeds(task: str, seeds: Mapping[str, _Episodes], notices: NoticeCollector) -> None:
    if len(seeds) > 1:
        notices.add("averaged as seeds, not as more episodes", *seeds)
    counts = {len(episodes) for episodes in seeds.values() if not episodes[0].is_bare_rate}
    if len(counts) > 1:
        statement = "the seeds weigh the same, although their numbers of episodes differ"
        notices.add(statement, f"{task} ({min(counts)} to {max(counts)})")
    for episodes in seeds.values():
        scenes = [episode.scene for episode in episodes if episode.scene]
        if len(scenes) > len(set(scenes)):
            notices.add("repeats of a scene do not narrow the intervals in", task)


def _merge_settings(episodes: _Episodes) -> dict[str, str]:
    setting = {}
    for episode in episodes:
        setting.update({key: value for key, value in episode.origin.setting.items() if value})
    return setting


def _find_chance(spec: TaskSpec | None, setting: Mapping[str, str], notices: NoticeCollector) -> float | None:
    """Return the spec's chance rate, unless a built-in one may be that of another task."""
    if spec is None:
        return None
    if spec is not find_built_in_spec(spec.name, spec.benchmark):
        return spec.chance_rate
    if setting.get(SPLIT) == OOD_SPLIT:  # Its scenes offer more choices than the spec counts.
        return None
    rates = {namesake.chance_rate for namesake in list_built_in_namesakes(spec.name)}
    if len(rates) > 1 and not setting.get(BENCHMARK):
        notices.add("no benchmark is named, and the chance rate depends on it in", spec.name)
        return None
    return spec.chance_rate


def _find_scene_count(spec: TaskSpec | None, setting: Mapping[str, str]) -> int | None:
    """Return the number of different scenes that the task's seeds draw, if its spec gives one."""
    if spec is None:
        return None
    # The built-in counts are for a clean table. With domain randomisation, every seed looks different.
    is_randomized = setting.get("task_config", "").startswith(RANDOMIZED_CONFIG)
    if is_randomized and spec is find_built_in_spec(spec.name, spec.benchmark):
        return None
    return spec.distinct_scenes


def _mark_copies(episodes: _Episodes, scene_count: int) -> _Episodes:
    mean_copies = max(len(episodes) / scene_count, 1)
    return [replace(episode, mean_copies=mean_copies) for episode in episodes]


def _find_score_scale(episodes: _Episodes) -> float | None:
    """Return the top score if it is known, and else the 1, 100 or infinity that the scores suggest."""
    scores = [abs(episode.score) for episode in episodes if episode.score is not None]
    if not scores:
        return None
    if episodes[0].origin.top_score:
        return episodes[0].origin.top_score
    highest_score = max(scores)
    if highest_score == 0:
        return None  # Zeros fit every scale.
    if highest_score <= 1:
        return 1
    return 100 if highest_score <= 100 else math.inf
