"""Sorting evaluations into runs, tasks and seeds, with a notice for whatever is not plainly comparable."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from robomme_data.comparison.evaluation import Evaluation, Outcome, listed
from robomme_data.comparison.evaluators.robodojo import ROBODOJO
from robomme_data.comparison.finding import Finder
from robomme_data.core.wording import counted
from robomme_data.errors import DataError, Problem
from robomme_data.tasks.spec import TaskSpec, built_in_spec

MEAN = "mean"

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)


@dataclass(frozen=True)
class Task:
    seeds: Mapping[str, Sequence[Outcome]]
    benchmark: str
    suite: str
    chance: float | None
    finished: bool
    settings: frozenset[tuple[str, str]]
    scales: frozenset[float]  # the top score of each file; more than one must not be averaged

    @property
    def outcomes(self) -> list[Outcome]:
        return [outcome for outcomes in self.seeds.values() for outcome in outcomes]

    def where(self, keep: Callable[[Outcome], bool]) -> "Task":
        seeds = {seed: list(filter(keep, outcomes)) for seed, outcomes in self.seeds.items()}
        return replace(self, seeds={seed: outcomes for seed, outcomes in seeds.items() if outcomes})


@dataclass(frozen=True)
class Run:
    name: str
    tasks: Mapping[str, Task]
    finished: bool


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def read_runs(name: str, paths: Sequence[Path], finder: Finder) -> list[Run]:
    """One run, unless the files tell of several policies or configs."""
    files: dict[Path, list[Evaluation]] = {}
    for path in paths:
        for file, evaluations in finder.files_under(path):
            if any(each.task == MEAN for each in evaluations):
                raise DataError(
                    Problem(file, f"has a task named {MEAN}", advice="Rename it, or remove the totals.")
                )
            if not any(each.outcomes for each in evaluations):
                finder.notices.append(f"{file}: holds no episode yet.")
            files[file.resolve()] = evaluations
    evaluations = [each for found in files.values() for each in found if each.outcomes]
    if not evaluations:
        raise DataError(Problem(paths[0], "holds no episode"))

    values = grouped(
        {pair for each in evaluations for pair in each.variant.items() if pair[1]}, lambda pair: pair[0]
    )
    keys = [
        key
        for key in dict.fromkeys(key for each in evaluations for key in each.variant)
        if len(values.get(key, ())) > 1
    ]
    variants = grouped(evaluations, lambda each: "/".join([name, *filter(None, map(each.variant.get, keys))]))
    if keys:
        finder.notices.append(
            f"{name}: its results differ in {' and '.join(keys)}, so they are {len(variants)} runs."
        )
    return [_run(title, found, finder) for title, found in variants.items()]


def _run(name: str, evaluations: list[Evaluation], finder: Finder) -> Run:
    notes = defaultdict[str, list[str]](list)  # the cases of each kind
    latest = _latest_attempts(evaluations, notes)
    tasks = {
        task: _task(task, found, finder.specs, notes)
        for task, found in grouped(latest, lambda each: each.task).items()
    }
    finished = all(each.finished for each in latest) and all(task.finished for task in tasks.values())
    if not finished:
        finder.notices.append(f"{name}: the evaluation is unfinished, so its figures may change.")
    finder.notices.extend(f"{name}: {kind}: {listed(cases)}." for kind, cases in notes.items())
    outcomes = [outcome for task in tasks.values() for outcome in task.outcomes]
    if errors := sum(outcome.error for outcome in outcomes):
        where = listed(title for title, task in tasks.items() if any(each.error for each in task.outcomes))
        finder.notices.append(
            f"{name}: {errors:,} of {counted(len(outcomes), 'episode')} ended in an infrastructure error, "
            f"in {where}. They count as failures, so success may be too low."
        )
    return Run(name, tasks, finished)


def _latest_attempts(evaluations: list[Evaluation], notes: dict[str, list[str]]) -> list[Evaluation]:
    """Of repeated attempts, the latest of those that got furthest. They come in the order of time."""
    latest = []
    for (folder, _), attempts in grouped(evaluations, lambda each: (each.attempts, each.seed)).items():
        if folder and len(attempts) > 1:
            notes["only the latest of the most complete attempts counts in"].append(str(folder))
            attempts = [max(reversed(attempts), key=lambda each: len(each.outcomes))]
        latest += attempts
    return latest


def _task(
    name: str, evaluations: list[Evaluation], specs: Mapping[str, TaskSpec], notes: dict[str, list[str]]
) -> Task:
    passes = grouped(_labelled(evaluations), lambda pair: pair[0])
    seeds = {
        label: [outcome for _, each in found for outcome in each.outcomes] for label, found in passes.items()
    }
    short = {}
    for label, ((_, first), *_) in passes.items():
        if len(seeds[label]) < first.expected or not (first.finished or first.expected):
            short[label] = f"{len(seeds[label])} of {first.expected or 'its'} episodes"
    finished = len(short) < len(seeds)
    for label, progress in short.items():
        if finished:  # a few episodes would weigh as much as a whole seed
            notes["unfinished seeds are left out"].append(f"{name} {label} ({progress})")
            del seeds[label]
        else:
            notes["unfinished tasks"].append(f"{name} ({progress})")

    if len(seeds) > 1:
        notes["averaged as seeds, not as more episodes"].extend(seeds)
    if len(counts := set(map(len, seeds.values()))) > 1:
        notes["seeds weigh the same, but differ in their episodes"].append(
            f"{name} ({min(counts)} to {max(counts)})"
        )
    if any(
        len(scenes := [each.scene for each in found if each.scene]) > len(set(scenes))
        for found in seeds.values()
    ):
        notes["repeats of a scene do not narrow the intervals in"].append(name)

    benchmark = next(filter(None, (each.variant.get("benchmark") for each in evaluations)), "")
    spec = specs.get(name.casefold())
    if spec and benchmark == ROBODOJO and spec.benchmark not in ("", ROBODOJO):
        spec = built_in_spec(name, ROBODOJO)  # RMBench has other tasks of the same names
    return Task(
        seeds,
        benchmark,
        suite=evaluations[0].suite or (spec.suite if spec else ""),
        chance=spec.chance_rate if spec else None,
        finished=finished,
        settings=frozenset(
            (key, str(value)) for each in evaluations for key, value in each.settings.items() if value
        ),
        scales=frozenset(filter(None, map(_scale, evaluations))),
    )


def _labelled(evaluations: list[Evaluation]) -> Iterator[tuple[str, Evaluation]]:
    """A label for each pass over a task, which that seed has in the other tasks too."""
    has_checkpoints = len({each.checkpoint for each in evaluations}) > 1
    seen = Counter[tuple[str, str]]()
    for each in evaluations:
        label = f"{each.checkpoint if has_checkpoints else ''} {each.seed}".strip()
        seen[label, each.half] += 1
        number = seen[label, each.half]
        yield label if label and number == 1 else f"{label} file {number}".strip(), each


def _scale(evaluation: Evaluation) -> float | None:
    """The top score that is known, else the 1 or 100 that the scores suggest. None if all are zero."""
    highest = max((abs(each.score) for each in evaluation.outcomes if each.score), default=0)
    if evaluation.top_score or not highest:
        return evaluation.top_score
    return 1 if highest <= 1 else 100 if highest <= 100 else float("inf")
