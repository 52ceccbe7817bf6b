"""The spec check: whether a task spec fits the episodes, since a misspelled field switches checks off."""

from collections.abc import Iterator

import pandas as pd

from robomme_data.answers.orders import as_order
from robomme_data.answers.reader import AnalysisReader, scene_fields
from robomme_data.auditing.report import DatasetReport, Outcome
from robomme_data.tasks.spec import Answer, TaskSpec, built_in_specs


def check_specs(report: DatasetReport, analysis: AnalysisReader) -> None:
    faults = [
        f"{name}: {fault}" for name, spec in analysis.specs.items() for fault in _faults(analysis, spec)
    ]
    if faults:
        report.add("task spec", Outcome.FAILED, *faults, "Fix the spec or the labels, and convert again.")


def _faults(analysis: AnalysisReader, spec: TaskSpec) -> Iterator[str]:
    """A built-in spec is also applied to episodes that came without their labels, which is no fault."""
    episodes, built_in = analysis.episodes, built_in_specs().get(spec.name)
    rows = episodes[episodes["task_name"] == spec.name]
    fields = scene_fields(rows)
    has_labels = bool(fields.keys() - {"source_path"})  # which the episode files bring themselves
    if spec.answer and (has_labels or not built_in or built_in.answer != spec.answer):
        yield from _answer_faults(spec.answer, rows, fields)
    if spec.phases and (not built_in or built_in.phases != spec.phases):
        if rows["cue_start"].isna().all():
            yield f"[phases] cue = {spec.phases.cue!r} matches no segment of any episode"
        elif rows["recall_start"].isna().all():
            yield f"[phases] recall = {spec.phases.recall!r} matches no segment after the cue in any episode"


def _answer_faults(answer: Answer, rows: pd.DataFrame, fields: dict[str, str]) -> Iterator[str]:
    named = {"order": answer.order, "slots": answer.slots}
    if lacking := {
        key: name for key, name in named.items() if name and name not in {*fields, *fields.values()}
    }:
        known = f"they have {', '.join(fields)}" if fields else "they have no scene fields"
        yield from (f"no episode has [answer] {key} = {name!r}; {known}" for key, name in lacking.items())
    elif not any(as_order(label, answer.items) for label in rows[fields.get(answer.order, answer.order)]):
        yield f"no episode's {answer.order} is an order of the [answer] items {', '.join(answer.items)}"
    elif answer.slots and rows["slot_order"].isna().all():
        yield f"no episode's {answer.slots} gives a slot number for each item, as [answer] slots must"
