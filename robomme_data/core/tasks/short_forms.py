"""Translates the sections `[answer]` and `[phases]` of a task spec into `[[answers]]` and `[[recalls]]`.

Users' files hold these sections, and so do analysis folders of formats 1 and 2. No other module knows them.
"""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from robomme_data.core.tasks.rules import Name, Pattern, Section


class _Answer(Section):
    order: Name
    slots: str | None = None
    items: Annotated[tuple[str, ...], Field(min_length=2)]


class _Phases(Section):
    cue: Pattern
    recall: Pattern
    before_cue: str = "wait"
    after_cue: str = "delay"


class _ShortForms(BaseModel):
    answer: _Answer | None = None
    phases: _Phases | None = None
    answers: tuple[Any, ...] = ()
    recalls: tuple[Any, ...] = ()


def expand_short_forms(content: dict[str, Any]) -> dict[str, Any]:
    """Return a spec's content with rules in place of the two sections."""
    given = _ShortForms.model_validate(content)
    expanded = {key: value for key, value in content.items() if key not in ("answer", "phases")}
    if given.answer:
        answer = {
            "name": given.answer.order,
            "kind": "sequence",
            "field": given.answer.order,
            "choices": given.answer.items,
            "permutation": True,
            "slots": given.answer.slots or None,
        }
        expanded["answers"] = [answer, *given.answers]
    if given.phases:
        recall = {
            "answer": given.answer.order if given.answer else None,
            "cue": {"text": given.phases.cue, "merge": True},
            "use": {"text": given.phases.recall},
            "to_end": True,
        }
        expanded["recalls"] = [recall, *given.recalls]
        expanded["before_cue"] = given.phases.before_cue
        expanded["after_cue"] = given.phases.after_cue
    return expanded
