"""Translate the sections `[answer]` and `[phases]` of a task spec into `[[answers]]` and `[[recalls]]`.

Users' files hold these two sections, and so do analysis folders of formats 1 and 2. No other module knows
about them.
"""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from robomme_data.core.tasks.rules import Name, Pattern, SpecSection


class _AnswerSection(SpecSection):
    """The section `[answer]`, which describes one answer that is an order of items."""

    order: Name
    slots: str | None = None
    items: Annotated[tuple[str, ...], Field(min_length=2)]

    def as_rule(self) -> dict[str, Any]:
        """Return the content of the `[[answers]]` section that means the same."""
        return {
            "name": self.order,
            "kind": "sequence",
            "field": self.order,
            "choices": self.items,
            "permutation": True,
            "slots": self.slots or None,
        }


class _PhasesSection(SpecSection):
    """The section `[phases]`, which describes one recall that lasts to the episode's end."""

    cue: Pattern
    recall: Pattern
    before_cue: str = "wait"
    after_cue: str = "delay"

    def as_rule(self, answer: str | None) -> dict[str, Any]:
        """Return the content of the `[[recalls]]` section that means the same."""
        return {
            "answer": answer,
            "cue": {"text": self.cue, "merge": True},
            "use": {"text": self.recall},
            "to_end": True,
        }


class _TranslatedSections(BaseModel):
    """The sections that the translation reads. All other keys of the spec are ignored here."""

    answer: _AnswerSection | None = None
    phases: _PhasesSection | None = None
    answers: tuple[Any, ...] = ()
    recalls: tuple[Any, ...] = ()


def expand_short_forms(content: dict[str, Any]) -> dict[str, Any]:
    """Return a spec's content with rules in place of `[answer]` and `[phases]`."""
    sections = _TranslatedSections.model_validate(content)
    expanded = {key: value for key, value in content.items() if key not in ("answer", "phases")}
    if sections.answer:
        expanded["answers"] = [sections.answer.as_rule(), *sections.answers]
    if sections.phases:
        answer_name = sections.answer.order if sections.answer else None
        expanded["recalls"] = [sections.phases.as_rule(answer_name), *sections.recalls]
        expanded["before_cue"] = sections.phases.before_cue
        expanded["after_cue"] = sections.phases.after_cue
    return expanded
