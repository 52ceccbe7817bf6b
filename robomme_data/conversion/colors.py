"""The colour-order rules for unmarked frames. Marked frames are true colour whatever these say."""

from collections.abc import Sequence
from dataclasses import dataclass

from robomme_data.core.manifest import ColorOrder, ColorRule
from robomme_data.sources.survey import Survey


@dataclass(frozen=True)
class ColorVerdict:
    rule: ColorRule
    order: ColorOrder
    evidence: str


def color_verdicts(surveys: Sequence[Survey], flag: ColorOrder | None) -> list[ColorVerdict]:
    """One for each episode of a collection."""
    orders_seen: dict[tuple[str, bool], set[ColorOrder | None]] = {}
    for survey in surveys:
        if survey.color_evidence:
            orders_seen.setdefault(_writer(survey), set()).add(survey.color_evidence.order)
    markers = {_writer(survey) for survey in surveys if survey.has_marked_frames}
    return [
        _verdict(survey, flag, orders_seen.get(_writer(survey), set()), marks=_writer(survey) in markers)
        for survey in surveys
    ]


def _writer(survey: Survey) -> tuple[str, bool]:
    return survey.provenance.layout, survey.provenance.signed


def _verdict(
    survey: Survey, flag: ColorOrder | None, orders_seen: set[ColorOrder | None], *, marks: bool
) -> ColorVerdict:
    if flag:
        return ColorVerdict("flag", flag, "--color-order says so")
    if survey.color_evidence and survey.color_evidence.order:
        return ColorVerdict("video", survey.color_evidence.order, str(survey.color_evidence))
    # An episode that lost its video must not come out exchanged among right ones.
    if len(orders_seen) == 1 and (order := next(iter(orders_seen))):
        return ColorVerdict("video", order, "the side videos of the collection's other episodes agree")
    if survey.provenance.signed:
        return ColorVerdict("assumed", "bgr", "the upstream writer of such files exchanges red and blue")
    if marks:
        return ColorVerdict(
            "assumed", "bgr", "the marked frames beside them show a writer that swaps the others"
        )
    if survey.provenance.variant == "real":
        return ColorVerdict("assumed", "rgb", "RoboDojo's real robots store standard JPEG")
    return ColorVerdict("assumed", "rgb", "no upstream writer signed the files")


def assumption_notice(name: str, verdict: ColorVerdict) -> str:
    other = "rgb" if verdict.order == "bgr" else "bgr"
    reading = "have red and blue exchanged" if verdict.order == "bgr" else "are standard (rgb)"
    return (
        f"{name}: assumed that unmarked frames {reading}, since {verdict.evidence} and no side video "
        f"settles it. If that is wrong, pass --color-order {other}."
    )
