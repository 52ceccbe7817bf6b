"""The spec check: whether a task spec fits the episodes, since a misspelled field switches checks off."""

import re
from collections.abc import Iterator, Sequence

from robomme_data.answers.filling import SLOT_ORDER
from robomme_data.answers.reader import scene_fields
from robomme_data.answers.task import Task
from robomme_data.auditing.report import DatasetReport, Outcome
from robomme_data.tasks.rules import AnswerRule, Span
from robomme_data.tasks.spec import Answer, TaskSpec, built_in_spec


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
    if spec.answer and (has_labels or built_in.answer != spec.answer):
        yield from _answer_faults(task, spec.answer, fields)
    if spec.phases and built_in.phases != spec.phases and not task.decisions:
        if not _occurs(spec.phases.cue, texts):
            yield f"[phases] cue = {spec.phases.cue!r} matches no segment of any episode"
        else:
            yield f"[phases] recall = {spec.phases.recall!r} matches no segment after the cue in any episode"
    for rule in spec.answers:
        if rule not in built_in.answers and (fault := _rule_fault(task, rule, fields, texts)):
            yield f"[[answers]] {rule.name}: {fault}"
    for number, recall in enumerate(spec.recalls, 1):
        if recall not in built_in.recalls:
            fault = _unmatched(recall.cue, texts) or _unmatched(recall.use, texts)
            if fault or not task.decisions:
                yield f"[[recalls]] number {number}: {fault or 'no episode has this cue before this use'}"


def _rule_fault(task: Task, rule: AnswerRule, fields: dict[str, str], texts: Sequence[str]) -> str:
    if rule.segments and (fault := _unmatched([rule.segments], texts)):
        return fault
    if any(map(rule.gives, task.values)):
        return ""
    if rule.field and {rule.field, rule.field.partition(".")[0]}.isdisjoint([*fields, "instruction"]):
        return f"no episode has the field {rule.field!r}; {_known(fields)}"
    if rule.label and rule.label not in (labels := task.analysis.steps.columns[2:]):
        return f"no episode has the step label {rule.label!r}; they have {', '.join(labels) or 'none'}"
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


def _answer_faults(task: Task, answer: Answer, fields: dict[str, str]) -> Iterator[str]:
    named = {"order": answer.order, "slots": answer.slots}
    if lacking := {
        key: name for key, name in named.items() if name and name not in {*fields, *fields.values()}
    }:
        known = _known(fields)
        yield from (f"no episode has [answer] {key} = {name!r}; {known}" for key, name in lacking.items())
    elif answer.order not in task.values:
        yield f"no episode's {answer.order} is an order of the [answer] items {', '.join(answer.items)}"
    elif answer.slots and SLOT_ORDER not in task.values:
        yield f"no episode's {answer.slots} gives a slot number for each item, as [answer] slots must"
