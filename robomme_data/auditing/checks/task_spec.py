"""The spec check: whether a task spec fits the episodes, since a misspelled field switches checks off."""

import re
from collections.abc import Iterator, Sequence

from robomme_data.answers.reader import scene_fields
from robomme_data.answers.task import Task
from robomme_data.auditing.report import DatasetReport, Outcome
from robomme_data.core.tasks.rules import SLOT_ORDER, AnswerRule, Span
from robomme_data.core.tasks.spec import TaskSpec, built_in_spec


def check_spec(report: DatasetReport, task: Task) -> None:
    if faults := [f"{task.spec.name}: {fault}" for fault in _faults(task)]:
        advice = "Fix the spec or the labels. `audit --task-spec FILE` tries a spec without converting again."
        report.add("task spec", Outcome.FAILED, *faults, advice)
    if task.spec.unknown:
        report.add("task spec", Outcome.INFO, f"Not in the files: {task.spec.unknown}")


def _faults(task: Task) -> Iterator[str]:
    """A built-in spec is also applied to episodes that came without their labels, which is no fault."""
    spec, fields = task.spec, scene_fields(task.episodes)
    built_in = built_in_spec(spec.name, spec.benchmark) or TaskSpec(name=spec.name)
    texts = [" ".join(text.split()) for text in task.rows_of(task.analysis.segments)["text"].unique()]
    has_labels = bool(fields.keys() - {"source_path"})  # which the episode files bring themselves
    for rule in spec.answers:
        reads_scene = rule.field not in (None, "instruction")
        is_checked = rule not in built_in.answers or (reads_scene and has_labels)
        if is_checked and (fault := _rule_fault(task, rule, fields, texts)):
            yield f"the answer {rule.name}: {fault}"
    for number, recall in enumerate(spec.recalls, 1):
        if recall not in built_in.recalls:
            fault = _unmatched(recall.cue, texts) or _unmatched(recall.use, texts)
            if fault or not task.decisions:
                yield f"recall number {number}: {fault or 'no episode has this cue before this use'}"


def _rule_fault(task: Task, rule: AnswerRule, fields: dict[str, str], texts: Sequence[str]) -> str:
    if rule.segments and (fault := _unmatched([rule.segments], texts)):
        return fault
    known = [*fields, *fields.values(), "instruction"]
    for field in (rule.field, rule.slots):
        if field and {field, field.removeprefix("scene.").partition(".")[0]}.isdisjoint(known):
            return f"no episode has the field {field!r}; {_known(fields)}"
    if any(map(rule.gives, task.values)):
        if rule.slots and SLOT_ORDER not in task.values:
            return f"no episode's {rule.slots} gives a slot number for each item"
        return ""
    if rule.label and rule.label not in (labels := task.analysis.steps.columns[2:]):
        return f"no episode has the step label {rule.label!r}; they have {', '.join(labels) or 'none'}"
    if rule.permutation:
        return f"no episode gives an order of {', '.join(map(str, rule.choices))}"
    return f"no episode gives a {rule.kind}" + (" among its choices" if rule.choices else "")


def _unmatched(spans: Sequence[Span], texts: Sequence[str]) -> str:
    """Empty if any of the spans can match, since some may be meant for other episodes."""
    if any(not span.text or _occurs(span.text, texts) for span in spans):
        return ""
    return f"text = {spans[0].text!r} matches no segment of any episode"


def _occurs(pattern: str, texts: Sequence[str]) -> bool:
    return any(re.search(pattern, text, re.IGNORECASE) for text in texts)


def _known(fields: dict[str, str]) -> str:
    return f"they have {', '.join(fields)}" if fields else "they have no scene fields"
