"""What a source leaves open or contradicts. Each is a refusal that names its flag, even with `--skip-bad`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from robomme_data.auditing.checks.tiles import AGREES, SWAPPED, UNDECIDED, check_labelled_colors
from robomme_data.core.episode import ColorOrder
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.wording import counted, number_ranges
from robomme_data.pipeline.conversion.plan import Plan, PlannedEpisode
from robomme_data.pipeline.conversion.preview import preview_source, read_true_colors, write_contact_sheet
from robomme_data.sources.unpacking import Unpacker

# One mislabelled episode can look swapped, so a few are read and most of them must agree.
_EPISODES_COMPARED = 4
_SWAPPED_SHARE = 0.75


def open_questions(plan: Plan, unpacker: Unpacker, preview: Path | None = None) -> Iterator[Problem]:
    """Find all that keeps the dataset from being known to be right.

    Args:
        plan: The dataset.
        unpacker: Takes out of archives the few episodes whose frames must be seen.
        preview: Where to save a picture of both colour orders, if the order is unknown.
    """
    yield from _unknown_colors(plan, unpacker, preview)
    yield from _colors_against_videos(plan)
    yield from _colors_against_labels(plan, unpacker)
    yield from _unaligned_actions(plan)
    yield from _merged_without_instructions(plan)


def _unknown_colors(plan: Plan, unpacker: Unpacker, preview: Path | None) -> Iterator[Problem]:
    unknown = [episode for episode in plan.episodes if plan.has_unknown_colors(episode)]
    if not unknown:
        return
    look = "Look at both with `robomme-data inspect --preview sheet.png`"
    if preview:
        for episode in _unpack(unknown[:1], unpacker):
            write_contact_sheet(preview_source(plan, episode), preview)
            look = f"Look at both in {preview}"
    for root, numbers in _numbers_by_root(unknown).items():
        cause = (
            f"nothing shows whether red and blue are swapped in episode {numbers}: "
            "it has no colour marker, no known writer and no usable side video"
        )
        yield Problem(root, cause, advice=f"{look}, then pass --color-order rgb or --color-order bgr.")


def _colors_against_videos(plan: Plan) -> Iterator[Problem]:
    given = plan.options.color_order
    contradicted = [each for each in plan.episodes if given not in (None, each.survey.color.order)]
    for root, numbers in _numbers_by_root(contradicted).items():
        evidence = contradicted[0].survey.color.evidence
        cause = f"the side video of episode {numbers} contradicts --color-order {given}: {evidence}"
        yield Problem(root, cause, advice="Leave out --color-order. If the videos are wrong, move them away.")


def _colors_against_labels(plan: Plan, unpacker: Unpacker) -> Iterator[Problem]:
    """Labels may refuse an order. They never choose one, since no label may change a policy folder."""
    unproven = defaultdict[tuple[Path, ColorOrder], list[PlannedEpisode]](list)
    for episode in plan.episodes:
        color, spec = episode.survey.color, episode.identity.spec
        if color.rule in ("flag", "writer") and plan.has_unmarked_frames(episode) and spec and spec.order:
            unproven[episode.identity.root, color.order].append(episode)
    for (root, order), episodes in unproven.items():
        compared = _unpack(episodes[:_EPISODES_COMPARED], unpacker)
        verdicts = Counter(_compare_with_labels(plan, episode) for episode in compared)
        swapped, decided = verdicts[SWAPPED], verdicts[SWAPPED] + verdicts[AGREES]
        if swapped and swapped >= _SWAPPED_SHARE * decided:
            cause = (
                f"read as {order}, the cue's colours match their labels only with red and blue swapped, "
                f"in {swapped} of {counted(decided, 'episode')} compared"
            )
            other = "bgr" if order == "rgb" else "rgb"
            yield Problem(root, cause, advice=f"Pass --color-order {other}, or correct the labels.")


def _compare_with_labels(plan: Plan, episode: PlannedEpisode) -> str:
    survey, spec = episode.survey, episode.identity.spec
    assert spec
    try:
        with survey.location.open() as opened:
            read = partial(read_true_colors, survey.location.file, opened.trajectory, survey.color.order)
            return check_labelled_colors(
                spec, survey.annotations, survey.recording.length, plan.features.camera_names, read
            )
    except DataError:
        return UNDECIDED  # encoding reports the bad frame


def _unaligned_actions(plan: Plan) -> Iterator[Problem]:
    if plan.options.action_alignment:
        return
    repeating = [episode for episode in plan.episodes if episode.survey.recording.actions_repeat_state]
    for root, numbers in _numbers_by_root(repeating).items():
        cause = (
            f"in episode {numbers} each action equals the state of its own step, "
            "so a policy trained on it would learn to stand still"
        )
        advice = "Pass --action-alignment next to take the next step's state, or same to keep the actions."
        yield Problem(root, cause, advice=advice)


def _merged_without_instructions(plan: Plan) -> Iterator[Problem]:
    """Their task would be the dataset's name, since a path may not reach a policy folder."""
    wordless = [episode.identity for episode in plan.episodes if not episode.survey.recording.instruction]
    # Outside the benchmarks' trees, a folder's name need not be that of a task.
    tasks = sorted({each.task for each in wordless if each.spec or each.config or each.embodiment})
    if len(tasks) > 1:
        cause = f"the tasks {', '.join(tasks)} have no instructions, so a policy could not tell them apart"
        yield Problem(wordless[0].root, cause, advice="Add their instruction files, or leave out --merge.")


def _unpack(episodes: Sequence[PlannedEpisode], unpacker: Unpacker) -> Iterator[PlannedEpisode]:
    """Yield each episode while its files can be opened."""
    for piece in unpacker.pieces(episodes, lambda episode: episode.survey.location.files):
        yield from piece.ready


def _numbers_by_root(episodes: Iterable[PlannedEpisode]) -> dict[Path, str]:
    numbers = defaultdict[Path, list[int]](list)
    for episode in episodes:
        numbers[episode.identity.root].append(episode.survey.location.number or 0)
    return {root: number_ranges(own) for root, own in numbers.items()}
