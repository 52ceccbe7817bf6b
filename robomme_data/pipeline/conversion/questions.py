"""Find the facts that a source does not state, or states in contradictory ways: its *open questions*.

A wrong guess would give wrong training data without any error. So each open question stops the conversion,
even with `--skip-bad`, and its message names the flag that answers it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from robomme_data.auditing.checks.tiles import AGREES, SWAPPED, UNDECIDED, check_labelled_colors
from robomme_data.core.episode import ColorOrder
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import write_atomically
from robomme_data.core.wording import format_count, format_ranges
from robomme_data.pipeline.conversion.plan import Plan, PlannedEpisode
from robomme_data.pipeline.conversion.preview import draw_contact_sheet, preview_source, read_true_colors
from robomme_data.sources.unpacking import Unpacker

# One mislabelled episode can look swapped, so a few are read and most of them must agree.
_EPISODES_COMPARED = 4
_MIN_SWAPPED_FRACTION = 0.75


def find_open_questions(plan: Plan, unpacker: Unpacker, preview: Path | None = None) -> Iterator[Problem]:
    """Yield a problem for everything that leaves in doubt whether the dataset will be right.

    Args:
        plan: The dataset.
        unpacker: It unpacks the few archived episodes whose frames must be seen.
        preview: A file in the workspace. It gets a picture of both colour orders, if the order is unknown.
    """
    yield from _find_unknown_colors(plan, unpacker, preview)
    yield from _find_colors_against_videos(plan)
    yield from _find_colors_against_labels(plan, unpacker)
    yield from _find_unaligned_actions(plan)
    yield from _find_tasks_without_instructions(plan)


def _find_unknown_colors(plan: Plan, unpacker: Unpacker, preview: Path | None) -> Iterator[Problem]:
    unknown = [episode for episode in plan.episodes if plan.has_unknown_colors(episode)]
    if not unknown:
        return
    where_to_look = "with `robomme-data inspect --preview sheet.png`"
    if preview:
        for episode in _unpack(unknown[:1], unpacker):
            write_atomically(preview, draw_contact_sheet(preview_source(plan, episode)))
            where_to_look = f"in {preview}"
    advice = f"Look at both {where_to_look}, then pass --color-order rgb or --color-order bgr."
    for root, numbers in _format_numbers_by_collection(unknown).items():
        cause = (
            f"nothing shows whether red and blue are swapped in episode {numbers}: "
            "it has no colour marker, no known writer and no usable side video"
        )
        yield Problem(root, cause, advice=advice)


def _find_colors_against_videos(plan: Plan) -> Iterator[Problem]:
    """Find the episodes whose side videos contradict `--color-order`."""
    user_order = plan.options.color_order
    if user_order is None:
        return
    contradicted = [episode for episode in plan.episodes if episode.survey.color.order != user_order]
    for root, numbers in _format_numbers_by_collection(contradicted).items():
        example = next(episode for episode in contradicted if episode.identity.root == root)
        evidence = example.survey.color.evidence
        cause = f"the side video of episode {numbers} contradicts --color-order {user_order}: {evidence}"
        yield Problem(root, cause, advice="Leave out --color-order. If the videos are wrong, move them away.")


def _find_colors_against_labels(plan: Plan, unpacker: Unpacker) -> Iterator[Problem]:
    """Find the collections whose labels contradict a colour order that no side video proves.

    Labels can stop a conversion. They never choose the order, since no label may change a policy folder.
    """
    unproven = defaultdict[tuple[Path, ColorOrder], list[PlannedEpisode]](list)
    for episode in plan.episodes:
        color = episode.survey.color
        spec = episode.identity.spec
        is_unproven = color.rule in ("flag", "writer") and plan.has_unmarked_frames(episode)
        if is_unproven and spec and spec.order:
            unproven[episode.identity.root, color.order].append(episode)

    for (root, order), episodes in unproven.items():
        compared = _unpack(episodes[:_EPISODES_COMPARED], unpacker)
        verdicts = Counter(_compare_with_labels(plan, episode) for episode in compared)
        swapped = verdicts[SWAPPED]
        decided = verdicts[SWAPPED] + verdicts[AGREES]
        if swapped and swapped >= _MIN_SWAPPED_FRACTION * decided:
            cause = (
                f"read as {order}, the cue's colours match their labels only with red and blue swapped, "
                f"in {swapped} of {format_count(decided, 'episode')} compared"
            )
            other_order = "bgr" if order == "rgb" else "rgb"
            yield Problem(root, cause, advice=f"Pass --color-order {other_order}, or correct the labels.")


def _compare_with_labels(plan: Plan, episode: PlannedEpisode) -> str:
    survey = episode.survey
    spec = episode.identity.spec
    assert spec
    try:
        with survey.location.open() as opened:
            read = partial(read_true_colors, survey.location.file, opened.trajectory, survey.color.order)
            return check_labelled_colors(
                spec, survey.annotations, survey.recording.length, plan.schema.camera_names, read
            )
    except DataError:
        return UNDECIDED  # The bad frame is reported when the episode is encoded.


def _find_unaligned_actions(plan: Plan) -> Iterator[Problem]:
    if plan.options.action_alignment:
        return
    repeating = [episode for episode in plan.episodes if episode.survey.recording.actions_repeat_state]
    for root, numbers in _format_numbers_by_collection(repeating).items():
        cause = (
            f"in episode {numbers} each action equals the state of its own step, "
            "so a policy trained on it would learn to stand still"
        )
        advice = "Pass --action-alignment next to take the next step's state, or same to keep the actions."
        yield Problem(root, cause, advice=advice)


def _find_tasks_without_instructions(plan: Plan) -> Iterator[Problem]:
    """Find merged tasks that would all get the dataset's name as their instruction.

    Their own names come from paths, and no path may change a policy folder.
    """
    identities = [episode.identity for episode in plan.episodes if not episode.survey.recording.instruction]
    # Outside the benchmarks' trees, a folder's name need not be the name of a task.
    tasks = {
        identity.task for identity in identities if identity.spec or identity.config or identity.embodiment
    }
    if len(tasks) > 1:
        names = ", ".join(sorted(tasks))
        cause = f"the tasks {names} have no instructions, so a policy could not tell them apart"
        advice = "Leave out --merge, or add instruction files if the layout is RMBench's or RoboTwin's."
        yield Problem(identities[0].root, cause, advice=advice)


def _unpack(episodes: Sequence[PlannedEpisode], unpacker: Unpacker) -> Iterator[PlannedEpisode]:
    """Yield each episode while its files can be opened."""
    for unpacked in unpacker.unpack_in_batches(episodes, lambda episode: episode.survey.location.files):
        yield from unpacked.ready


def _format_numbers_by_collection(episodes: Iterable[PlannedEpisode]) -> dict[Path, str]:
    """Return the episodes' source numbers, as in "0-2,5", by the folder of their collection."""
    numbers_by_root = defaultdict[Path, list[int]](list)
    for episode in episodes:
        numbers_by_root[episode.identity.root].append(episode.survey.location.number or 0)
    return {root: format_ranges(numbers) for root, numbers in numbers_by_root.items()}
