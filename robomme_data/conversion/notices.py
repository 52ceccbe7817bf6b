"""What a user should hear about a source that converts all the same."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from robomme_data.conversion.options import Options
from robomme_data.core.manifest import ANALYSIS, LOADABLE_KINDS, Manifest
from robomme_data.core.wording import number_ranges
from robomme_data.loaders.locate import Folder
from robomme_data.sources.collection_survey import CollectionSurvey
from robomme_data.sources.episode import LEFT_OUT
from robomme_data.sources.survey import Survey
from robomme_data.writers.authorship import Authorship

_MAX_FIELDS_NAMED = 12


def authorship_notices(card: Path, wanted: Authorship) -> Iterator[str]:
    """Where an earlier run's card has prose or a licence that this run is about to leave off."""
    text = card.read_text("utf-8", "replace") if card.is_file() else ""
    for flag, mark, given in (
        ("--card", "<!-- author -->", wanted.prose),
        ("--license", "\nlicense: ", wanted.license),
    ):
        if mark in text and not given:
            yield f"{card.parent}: was converted with {flag}. Without it, the cards lose what it added."


def source_notices(collection: CollectionSurvey, options: Options, fallback_task: str) -> Iterator[str]:
    root, surveys = collection.collection.root, collection.episodes

    def numbers(chosen: list[Survey]) -> str:
        return number_ranges(survey.location.number or 0 for survey in chosen)

    if options.episodes and (absent := options.episodes - collection.numbers_found):
        yield f"{root}: has no episode {number_ranges(absent)}, which --episodes asks for."
    if wordless := [survey for survey in surveys if not survey.instruction]:
        yield f"{root}: episode {numbers(wordless)} has no instruction, so its task is {fallback_task!r}."
    if unshifted := [survey for survey in surveys if survey.actions_repeat_state]:
        yield (
            f"{root}: in episode {numbers(unshifted)} each action equals the state of its own step, not "
            "of the next. They are kept as stored; a policy trained on them learns to stand still."
        )
    contradicted = [
        survey
        for survey in surveys
        if options.color_order
        and survey.color_evidence
        and survey.color_evidence.order != options.color_order
    ]
    if contradicted:
        yield (
            f"{root}: --color-order {options.color_order} is applied, but the side video of episode "
            f"{numbers(contradicted)} contradicts it: {contradicted[0].color_evidence}."
        )
    left_out = sorted(
        {key for survey in surveys for key, to in survey.provenance.fields.items() if to == LEFT_OUT}
    )
    if left_out:
        more = f" and {len(left_out) - _MAX_FIELDS_NAMED} more" if len(left_out) > _MAX_FIELDS_NAMED else ""
        named = ", ".join(left_out[:_MAX_FIELDS_NAMED])
        yield f"{root}: left out fields that no column is defined for: {named}{more}."


def pixel_notices(folders: Mapping[str, Path], analysis: Manifest) -> list[str]:
    """What the cue's pixels say of an assumed colour order. `folders` are those just written."""
    frames = next((folders[kind] for kind in LOADABLE_KINDS if kind in folders), None)
    if frames is None or all(episode.color_rule != "assumed" for episode in analysis.dataset.episodes):
        return []
    # Imported on use, since they bring pandas and scipy.
    from robomme_data.analysis.analysis import Analysis
    from robomme_data.analysis.color_check import exchanged_color_notices

    return exchanged_color_notices(Analysis(Folder(folders[ANALYSIS], analysis), frames))
