"""Find the task spec that applies to a result, by the result's benchmark and the task's name."""

from collections.abc import Sequence
from dataclasses import dataclass

from robomme_data.core.tasks.spec import TaskSpec, list_built_in_specs

# These benchmarks reuse the task names of an earlier one. A result must name them to get their specs.
_LATER_BENCHMARKS = ("RoboDojo", "RoboMME-Plus")


@dataclass(frozen=True)
class SpecFinder:
    """The user's task specs and the built-in ones. The letter case of a task's name is ignored."""

    user_specs: Sequence[TaskSpec] = ()

    def find(self, task: str, benchmark: str) -> TaskSpec | None:
        """Return the user's spec of this task, or else the built-in one. `benchmark` is "" if unknown."""
        for spec in reversed(_select_by_name(self.user_specs, task)):
            if not _is_for_another_benchmark(spec, benchmark):
                return spec
        namesakes = list_built_in_namesakes(task)
        if benchmark:
            namesakes = [spec for spec in namesakes if spec.benchmark == benchmark]
        elif len(namesakes) > 1:
            namesakes = [spec for spec in namesakes if spec.benchmark not in _LATER_BENCHMARKS]
        return namesakes[0] if len(namesakes) == 1 else None

    def has_task(self, task: str) -> bool:
        """Return whether a spec of any benchmark has this name."""
        return bool(_select_by_name(self.user_specs, task) or list_built_in_namesakes(task))


def list_built_in_namesakes(task: str) -> list[TaskSpec]:
    """Return the built-in spec of each benchmark that has a task of this name."""
    return _select_by_name(list_built_in_specs(), task)


def _select_by_name(specs: Sequence[TaskSpec], task: str) -> list[TaskSpec]:
    return [spec for spec in specs if spec.name.casefold() == task.casefold()]


def _is_for_another_benchmark(spec: TaskSpec, benchmark: str) -> bool:
    # A user's own benchmark may run in the evaluator of a known one, so only known names can conflict.
    known_benchmarks = {built_in.benchmark for built_in in list_built_in_specs()}
    return spec.benchmark != benchmark and {spec.benchmark, benchmark} <= known_benchmarks
