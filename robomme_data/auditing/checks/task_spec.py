"""The task spec check, which fails if a rule fits no episode. Such a rule would disable other checks."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

from robomme_data.answers.reader import find_corrected_tasks, find_scene_columns
from robomme_data.answers.spans import has_joined_segments, normalize_spaces
from robomme_data.auditing.report import CheckOutcome, DatasetReport
from robomme_data.auditing.task import AuditedTask
from robomme_data.core.tasks.rules import SLOT_ORDER, AnswerRule, SpanRule
from robomme_data.core.tasks.spec import TaskSpec, find_built_in_spec
from robomme_data.core.wording import format_ranges

UNKNOWN_INTRODUCTION = "The recordings do not tell this:"
_ADVICE = "Fix the spec or the labels. `audit --task-spec FILE` tries a spec without converting again."
_CORRECTED = (
    "The folder stores an older built-in spec, so the corrected one is used. "
    "Convert again to correct the folder's card and recalls.parquet too."
)


def check_task_spec(report: DatasetReport, task: AuditedTask) -> None:
    """Add a failed verdict for rules that fit no episode, and a note on what the spec cannot know."""
    spec = task.spec
    built_in = find_built_in_spec(spec.name, spec.benchmark) or TaskSpec(name=spec.name)
    texts = [normalize_spaces(text) for text in task.select_rows(task.analysis.segments)["text"].unique()]
    faults = [*_find_answer_faults(task, built_in, texts), *_find_recall_faults(task, built_in, texts)]
    if faults:
        report.add("task spec", CheckOutcome.FAILED, *(f"{spec.name}: {fault}" for fault in faults), _ADVICE)
    joined_segments = describe_joined_segments(task)
    if joined_segments:
        report.add("task spec", CheckOutcome.UNDECIDED, joined_segments)
    if task.name in find_corrected_tasks(task.analysis) and spec.recalls == built_in.recalls:
        report.add("task spec", CheckOutcome.INFO, _CORRECTED)
    if spec.unknown:
        report.add("task spec", CheckOutcome.INFO, f"{UNKNOWN_INTRODUCTION} {spec.unknown}")


def describe_joined_segments(task: AuditedTask) -> str | None:
    """Return why episodes have no recalls, if the segments that the spec counts were joined."""
    texts_by_episode = task.select_rows(task.analysis.segments).groupby("episode_index")["text"]
    joined = [episode for episode, texts in texts_by_episode if has_joined_segments(task.spec, list(texts))]
    if not joined:
        return None
    return (
        f"the cues of episode {format_ranges(joined)} cannot be found, because neighbouring segments with "
        "the same text were joined, as a LeRobot copy does. Convert the benchmark's own files."
    )


def _find_answer_faults(task: AuditedTask, built_in: TaskSpec, texts: Sequence[str]) -> Iterator[str]:
    """Yield the fault of each answer rule that fits no episode.

    A built-in spec is also applied to episodes that came without labels, which is not a fault. So a built-in
    rule is checked only if it reads a scene field and the episodes came with scene fields.
    """
    scene_columns = find_scene_columns(task.episodes)
    # The field `source_path` comes from the episode files themselves.
    has_scene_fields = any(name != "source_path" for name in scene_columns)
    for rule in task.spec.answers:
        reads_scene_field = rule.field not in (None, "instruction")
        if rule in built_in.answers and not (reads_scene_field and has_scene_fields):
            continue
        # An older folder may keep the field inside another, and still give the answer.
        unread_field = None if rule.name in task.values else rule.field
        fault = (
            _describe_unmatched_text([rule.segments] if rule.segments else [], texts)
            or _describe_missing_field([unread_field, rule.slots], scene_columns)
            or _describe_missing_values(task, rule)
        )
        if fault:
            yield f"the answer {rule.name}: {fault}"


def _find_recall_faults(task: AuditedTask, built_in: TaskSpec, texts: Sequence[str]) -> Iterator[str]:
    for number, rule in enumerate(task.spec.recalls, 1):
        if rule in built_in.recalls:
            continue
        fields = list(chain.from_iterable(span.field for span in (*rule.cue, *rule.use)))
        fault = (
            _describe_unmatched_text(rule.cue, texts)
            or _describe_unmatched_text(rule.use, texts)
            or _describe_missing_field(fields, find_scene_columns(task.episodes))
        )
        if not fault and not task.decisions:
            fault = "no episode has this cue before these recall steps"
        if fault:
            yield f"recall number {number}: {fault}"


def _describe_unmatched_text(spans: Sequence[SpanRule], texts: Sequence[str]) -> str | None:
    """Return a fault only if none of the spans can match, because some may be meant for other episodes."""
    if not spans or any(_can_match(span, texts) for span in spans):
        return None
    return f"text = {spans[0].text!r} matches no segment of any episode"


def _can_match(span: SpanRule, texts: Sequence[str]) -> bool:
    if span.text is None:
        return True
    return any(re.search(span.text, text, re.IGNORECASE) for text in texts)


def _describe_missing_field(fields: Sequence[str | None], scene_columns: dict[str, str]) -> str | None:
    known_names = {*scene_columns.keys(), *scene_columns.values(), "instruction"}
    for field in fields:
        if field is None:
            continue
        # For "info.mat", it is enough that the field "info" exists.
        outer_field, _, _ = field.removeprefix("scene.").partition(".")
        if field not in known_names and outer_field not in known_names:
            available = ", ".join(scene_columns) or "no scene fields"
            return f"no episode has the field {field!r}; they have {available}"
    return None


def _describe_missing_values(task: AuditedTask, rule: AnswerRule) -> str | None:
    if any(rule.has_answer_named(name) for name in task.values):
        if rule.slots and SLOT_ORDER not in task.values:
            return f"no episode's {rule.slots} gives a start position for each item"
        return None
    if rule.label:
        labels = task.analysis.steps.columns.drop(["episode_index", "frame_index"])
        if rule.label not in labels:
            return f"no episode has the step label {rule.label!r}; they have {', '.join(labels) or 'none'}"
    if rule.permutation:
        return f"no episode gives an order of {', '.join(map(str, rule.choices))}"
    if rule.choices:
        return f"no episode gives a {rule.kind} among its choices"
    return f"no episode gives a {rule.kind}"
