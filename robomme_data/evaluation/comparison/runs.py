"""Sorting episodes into runs and tasks. Episodes that differ in anything named are never in one run."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from robomme_data.core.tasks.spec import TaskSpec, built_in_spec
from robomme_data.core.wording import counted
from robomme_data.evaluation.comparison.episodes import (
    BENCHMARK,
    CHECKPOINT,
    Episode,
    Origin,
    grouped,
    listed,
    natural_order,
)
from robomme_data.evaluation.comparison.readers.robodojo import ROBODOJO
from robomme_data.evaluation.comparison.readers.robomme import NO_SUBGOALS, ROBOMME_PLUS, SUBGOALS
from robomme_data.evaluation.comparison.rows import SPLIT
from robomme_data.evaluation.comparison.seeds import Notes, group_by_seed, is_unfinished

MEAN = "mean"

_Names = Callable[[Origin], Mapping[str, str]]


@dataclass(frozen=True)
class Task:
    """The episodes of one task in one run."""

    seeds: Mapping[str, Sequence[Episode]]
    setting: Mapping[str, str]
    suite: str
    chance: float | None
    finished: bool
    scale: float | None  # of its scores

    @property
    def episodes(self) -> list[Episode]:
        return [episode for episodes in self.seeds.values() for episode in episodes]

    @property
    def benchmark(self) -> str:
        return self.setting.get(BENCHMARK, "")

    @property
    def is_counted(self) -> bool:
        return not any(episode.is_bare_rate for episode in self.episodes)

    def where(self, keep: Callable[[Episode], bool]) -> "Task":
        seeds = {seed: list(filter(keep, episodes)) for seed, episodes in self.seeds.items()}
        return replace(self, seeds={seed: episodes for seed, episodes in seeds.items() if episodes})

    def without_errors(self) -> "Task":
        return self.where(lambda episode: not episode.error)


@dataclass(frozen=True)
class Run:
    name: str
    tasks: Mapping[str, Task]  # by suite, then by name
    finished: bool


def make_runs(results: Mapping[str, list[Episode]], notices: list[str]) -> list[Run]:
    """Make a run of each name's episodes, or several if they tell of several policies or settings."""
    names = sorted({each.origin.task for episodes in results.values() for each in episodes})
    spellings = {name.casefold(): name for name in names}
    runs = []
    for name, episodes in results.items():
        for episode in episodes:
            if episode.origin.task == MEAN:
                advice = "Rename it, or remove the totals."
                raise episode.origin.file.error(f"has a task named {MEAN}", advice=advice)
        found = list(_split_into_runs(name, episodes))
        if len(found) > 1:
            titles = listed(title for title, _ in found)
            notices.append(f"{name}: its results are of {len(found)} runs: {titles}.")
        for title, of_run in found:
            tasks = grouped(of_run, lambda each: spellings[each.origin.task.casefold()])
            runs.append(_make_run(title, tasks, notices))
    return runs


def find_shared_tasks(runs: Collection[Mapping[str, Task]]) -> list[str]:
    """List the tasks that all have. Two benchmarks may have different tasks of one name, such as swap_T."""
    shared = []
    for name in next(iter(runs)):
        if all(name in tasks for tasks in runs):
            benchmarks = {tasks[name].benchmark for tasks in runs} - {""}
            if len(benchmarks) <= 1:
                shared.append(name)
    return shared


def _split_into_runs(name: str, episodes: list[Episode]) -> Iterator[tuple[str, list[Episode]]]:
    """Each task may have its own checkpoint and setting, so those split a run only within a task."""
    keys = _differing_keys([episodes], _policy_names)
    for title, of_policy in _split(name, episodes, _policy_names, keys):
        tasks = grouped(of_policy, lambda each: each.origin.task.casefold()).values()
        yield from _split(title, of_policy, _task_names, _differing_keys(tasks, _task_names))


def _policy_names(origin: Origin) -> dict[str, str]:
    return {key: value for key, value in origin.run.items() if key != CHECKPOINT}


def _task_names(origin: Origin) -> dict[str, str]:
    setting = {key: value and f"{key}={value}" for key, value in origin.setting.items()}
    return {CHECKPOINT: origin.run.get(CHECKPOINT, ""), **setting}


def _differing_keys(groups: Iterable[Sequence[Episode]], names: _Names) -> list[str]:
    """List the keys that have several values within one of the groups."""
    differs: dict[str, bool] = {}
    for group in groups:
        values = defaultdict(set)
        for episode in group:
            for key, value in names(episode.origin).items():
                values[key].add(value)
        for key, found in values.items():
            differs[key] = differs.get(key, False) or len(found - {""}) > 1
    return [key for key in differs if differs[key]]


def _split(
    name: str, episodes: list[Episode], names: _Names, keys: list[str]
) -> list[tuple[str, list[Episode]]]:
    """Split by the values of `keys`. The runs are sorted, so the order of the files does not matter."""
    groups = grouped(episodes, lambda each: tuple(names(each.origin).get(key, "") for key in keys))
    runs = [("/".join([name, *filter(None, values)]), group) for values, group in groups.items()]
    return sorted(runs, key=lambda run: natural_order(run[0]))


def _make_run(name: str, by_task: Mapping[str, list[Episode]], notices: list[str]) -> Run:
    notes: Notes = defaultdict(list)
    tasks = {task: _make_task(task, by_task[task], notes) for task in sorted(by_task)}
    tasks = dict(sorted(tasks.items(), key=lambda item: item[1].suite))
    episodes = [episode for task in tasks.values() for episode in task.episodes]

    finished = all(each.origin.finished for each in episodes) and all(
        task.finished for task in tasks.values()
    )
    if not finished:
        notices.append(f"{name}: the evaluation is unfinished, so its figures may change.")
    checkpoints = {each.origin.run.get(CHECKPOINT, "") for each in episodes} - {""}
    if len(checkpoints) > 1:
        notes["its tasks have different checkpoints"] += sorted(checkpoints)
    subgoals = {each.origin.run.get(SUBGOALS, NO_SUBGOALS) for each in episodes} - {NO_SUBGOALS}
    if subgoals:
        notes["it was given subgoals by"] += sorted(subgoals)
    notices.extend(f"{name}: {kind}: {listed(cases)}." for kind, cases in notes.items())
    broken = [each.origin.task for each in episodes if each.error]
    if broken:
        share = f"{len(broken):,} of {counted(len(episodes), 'episode')}"
        notices.append(
            f"{name}: {share} ended in an infrastructure error, in {listed(broken)}. "
            "The rates count them as failures. The differences and tests leave them out."
        )
    return Run(name, tasks, finished)


def _make_task(name: str, episodes: list[Episode], notes: Notes) -> Task:
    seeds = {}
    for label, found in sorted(group_by_seed(episodes, notes).items()):
        # In a fixed order, so that not even the rounding depends on which file holds an episode.
        seeds[label] = sorted(found, key=lambda each: (each.scene, each.number, each.success))
    unfinished = [label for label, found in seeds.items() if is_unfinished(found)]
    finished = len(unfinished) < len(seeds)
    for label in unfinished:
        progress = f"{len(seeds[label])} of {seeds[label][0].origin.expected or 'its'} episodes"
        if finished:  # a few episodes would weigh as much as a whole seed
            notes["unfinished seeds are left out"].append(f"{name} {label} ({progress})")
            del seeds[label]
        else:
            notes["unfinished tasks"].append(f"{name} ({progress})")
    _note_seeds(name, seeds, notes)

    kept = [episode for found in seeds.values() for episode in found]
    setting = {key: value for each in kept for key, value in each.origin.setting.items() if value}
    spec = kept[0].origin.file.options.specs.get(name.casefold())
    if spec and setting.get(BENCHMARK) == ROBODOJO and spec.benchmark not in ("", ROBODOJO):
        spec = built_in_spec(name, ROBODOJO)  # RMBench has other tasks of the same names
    suite = kept[0].origin.suite or (spec.suite if spec else "")
    return Task(seeds, setting, suite, _find_chance(spec, setting), finished, _find_scale(kept))


def _note_seeds(task: str, seeds: Mapping[str, Sequence[Episode]], notes: Notes) -> None:
    if len(seeds) > 1:
        notes["averaged as seeds, not as more episodes"].extend(seeds)
    counts = [len(episodes) for episodes in seeds.values() if not episodes[0].is_bare_rate]
    if len(set(counts)) > 1:
        case = f"{task} ({min(counts)} to {max(counts)})"
        notes["seeds weigh the same, but differ in their episodes"].append(case)
    for episodes in seeds.values():
        scenes = [each.scene for each in episodes if each.scene]
        if len(scenes) > len(set(scenes)):
            notes["repeats of a scene do not narrow the intervals in"].append(task)


def _find_chance(spec: TaskSpec | None, setting: Mapping[str, str]) -> float | None:
    """Plus and ood_test have more choices than the original tasks, which the built-in specs describe."""
    if spec is None:
        return None
    is_harder = setting.get(BENCHMARK) == ROBOMME_PLUS or setting.get(SPLIT) == "ood_test"
    if is_harder and spec is built_in_spec(spec.name, spec.benchmark):
        return None
    return spec.chance_rate


def _find_scale(episodes: Sequence[Episode]) -> float | None:
    """Give the top score that is known, else the 1 or 100 that the scores suggest. None without scores."""
    scores = [abs(each.score) for each in episodes if each.score is not None]
    if not scores:
        return None
    if episodes[0].origin.top_score or not any(scores):
        return episodes[0].origin.top_score
    return 1 if max(scores) <= 1 else 100 if max(scores) <= 100 else float("inf")
