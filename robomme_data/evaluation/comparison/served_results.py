"""Join the evaluations in a server's log with the files that RMBench's evaluator wrote about them.

Each knows something that the other does not. The log has every outcome, the history and the oracle. The
evaluator's folders name the checkpoint and the config, and its `_result.txt` shows that it finished. An
evaluation that both describe counts once, and they must agree about it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from robomme_data.core.errors import DataError
from robomme_data.evaluation.comparison.episodes import BUFFER, HISTORY, NOT_GIVEN, EvaluatedEpisode, Origin
from robomme_data.evaluation.comparison.grouping import group_by
from robomme_data.evaluation.comparison.readers import rmbench
from robomme_data.evaluation.comparison.readers.server_log import LoggedEvaluation
from robomme_data.evaluation.comparison.result_file import ResultFile
from robomme_data.evaluation.comparison.statistics.weights import compute_seed_rate

_Episodes = Sequence[EvaluatedEpisode]

_DIGEST_LENGTH = 8  # This many characters of a buffer's digest appear in the name of a run.


def join_with_evaluator_files(
    evaluations: Sequence[LoggedEvaluation], episodes_by_file: Mapping[ResultFile, _Episodes]
) -> tuple[list[EvaluatedEpisode], set[ResultFile]]:
    """Return the episodes of the logged evaluations, and the evaluator's files that describe the same ones.

    Args:
        evaluations: The evaluations in all logs under one of the user's names.
        episodes_by_file: The episodes of the other files under that name.
    """
    unmatched_files = _list_evaluator_files(evaluations, episodes_by_file)
    has_evaluator_files = bool(unmatched_files)
    timestamps = {file: rmbench.read_timestamp(file) for file in unmatched_files}
    matched_files = set()
    episodes = []
    unmatched_evaluations = []
    # A timestamp is certain, so those are matched first. An aborted attempt may share its rate with the full
    # one, so longer evaluations come next.
    for evaluation in sorted(_label_buffers(evaluations), key=_rank_for_matching):
        file = _find_evaluator_file(evaluation, unmatched_files, timestamps)
        if file is None:
            unmatched_evaluations.append(evaluation)
        else:
            episodes += _join(evaluation, unmatched_files.pop(file))
            matched_files.add(file)

    for evaluation in unmatched_evaluations:
        if not evaluation.origin.task and has_evaluator_files:
            notice = "an evaluation in it names no task and matches no result file, so it is left out"
            evaluation.origin.file.add_notice(notice)
            continue
        _require_no_rival_file(evaluation, unmatched_files)
        episodes += _use_log_alone(evaluation)
    return episodes, matched_files


def _list_evaluator_files(
    evaluations: Sequence[LoggedEvaluation], episodes_by_file: Mapping[ResultFile, _Episodes]
) -> dict[ResultFile, _Episodes]:
    """Return the episodes of RMBench's files that the user gave, and of those that lie beside a log."""
    if not evaluations:
        return {}
    files = {}
    for file, episodes in episodes_by_file.items():
        if episodes and file.format_name in (rmbench.LOG.name, rmbench.SUMMARY.name):
            files[file] = episodes

    known_folders = {file.path.parent for file in files}
    logs = {evaluation.origin.file.path.parent: evaluation.origin.file for evaluation in evaluations}
    for folder, log in logs.items():
        neighbour_episodes = [] if folder in known_folders else rmbench.read_results_beside(log)
        if neighbour_episodes:
            files[neighbour_episodes[0].origin.file] = neighbour_episodes
    return files


def _label_buffers(evaluations: Sequence[LoggedEvaluation]) -> list[LoggedEvaluation]:
    """Label the evaluations that have the same task and history, and differ in the rest of their buffers.

    The others get no label, since each task usually has its own training data, and so its own buffer.
    """

    def read_task_and_history(evaluation: LoggedEvaluation) -> tuple[str, str]:
        return evaluation.origin.task, evaluation.origin.run_labels[HISTORY]

    labelled = []
    for group in group_by(evaluations, read_task_and_history).values():
        buffers_differ = len({evaluation.buffer_digest for evaluation in group}) > 1
        for evaluation in group:
            label = f"buffer {evaluation.buffer_digest[:_DIGEST_LENGTH]}" if buffers_differ else ""
            origin = replace(evaluation.origin, run_labels={**evaluation.origin.run_labels, BUFFER: label})
            labelled.append(replace(evaluation, origin=origin))
    return labelled


def _rank_for_matching(evaluation: LoggedEvaluation) -> tuple[bool, int]:
    return not evaluation.timestamp, -len(evaluation.episodes)


def _find_evaluator_file(
    evaluation: LoggedEvaluation, files: Mapping[ResultFile, _Episodes], timestamps: Mapping[ResultFile, str]
) -> ResultFile | None:
    """Return the file with the evaluation's timestamp. Without a timestamp, return one that agrees."""
    for file, episodes in files.items():
        if not evaluation.timestamp:
            if _may_have_same_task(evaluation, episodes) and _agree(evaluation, episodes):
                return file
        elif timestamps[file] == evaluation.timestamp:
            if not _agree(evaluation, episodes):
                raise _make_contradiction_error(evaluation, episodes)
            return file
    return None


def _may_have_same_task(evaluation: LoggedEvaluation, episodes: _Episodes) -> bool:
    logged_task = evaluation.origin.task
    stated_task = episodes[0].origin.task
    return not logged_task or stated_task.casefold() in (logged_task.casefold(), NOT_GIVEN)


def _agree(evaluation: LoggedEvaluation, episodes: _Episodes) -> bool:
    """Return whether a log and an evaluator's file may describe the same episodes."""
    file = episodes[0].origin.file
    if file.format_name == rmbench.LOG.name:
        logged_outcomes = [episode.success for episode in evaluation.episodes]
        return logged_outcomes == [episode.success for episode in episodes]

    # A user may have deleted videos, so only a surplus of them is a contradiction.
    has_more_videos = len(rmbench.list_video_numbers(file)) > len(evaluation.episodes)
    rate_difference = compute_seed_rate(evaluation.episodes) - compute_seed_rate(episodes)
    has_same_rate = abs(rate_difference) <= rmbench.RATE_TOLERANCE
    return has_same_rate and not has_more_videos and not evaluation.missing_outcomes


def _require_no_rival_file(evaluation: LoggedEvaluation, files: Mapping[ResultFile, _Episodes]) -> None:
    """Raise `DataError` if a file that matches no evaluation may be about this one, and disagrees."""
    if evaluation.timestamp:
        return
    for episodes in files.values():
        if _may_have_same_task(evaluation, episodes):
            raise _make_contradiction_error(evaluation, episodes)


def _make_contradiction_error(evaluation: LoggedEvaluation, episodes: _Episodes) -> DataError:
    successes = sum(episode.success for episode in evaluation.episodes)
    logged = f"{successes:g} of {len(evaluation.episodes)} episodes succeeded"
    if evaluation.missing_outcomes:
        logged += f" and {evaluation.missing_outcomes} more had no outcome"

    file = episodes[0].origin.file
    stated = f"{compute_seed_rate(episodes):.1%}"
    count = len(episodes) if file.format_name == rmbench.LOG.name else len(rmbench.list_video_numbers(file))
    if count:
        stated += f" of {count} episodes"
    cause = f"{logged}, which contradicts {file.path} ({stated})"
    advice = "If the log has lost records, give only the evaluator's files. Otherwise remove the wrong file."
    return evaluation.origin.file.make_error(cause, advice=advice)


def _join(evaluation: LoggedEvaluation, episodes: _Episodes) -> list[EvaluatedEpisode]:
    """Return the episodes of whichever file lists them with their scenes, under the labels of both."""
    logged = evaluation.origin
    stated = episodes[0].origin
    logged_labels = {key: label for key, label in logged.run_labels.items() if label}
    origin = replace(
        stated, task=logged.task or stated.task, run_labels={**stated.run_labels, **logged_labels}
    )
    if stated.file.format_name == rmbench.LOG.name:
        return _set_origin(episodes, origin)
    return _set_origin(evaluation.episodes, replace(origin, file=logged.file, seed=logged.seed))


def _use_log_alone(evaluation: LoggedEvaluation) -> list[EvaluatedEpisode]:
    """Return the episodes of an evaluation about which no file of the evaluator tells more."""
    file = evaluation.origin.file
    planned_episodes = file.options.episodes or rmbench.EPISODES_PER_TASK
    file.add_notice(
        "does not tell the checkpoint or the config; for those, add the evaluator's folder under the same "
        f"name. Until then, a task counts as finished at {planned_episodes} episodes, which --episodes sets"
    )
    started_episodes = len(evaluation.episodes) + evaluation.missing_outcomes
    task = evaluation.origin.task or _find_task_in_path(file) or NOT_GIVEN
    origin = replace(evaluation.origin, task=task, expected_episodes=max(planned_episodes, started_episodes))
    return _set_origin(evaluation.episodes, origin)


def _find_task_in_path(file: ResultFile) -> str:
    """Return the known task for which the log or its folder is named, or else the user's only task."""
    for name in (file.path.stem, file.path.parent.name):
        if file.options.specs.has_task(name):
            return name
    return file.options.default_task


def _set_origin(episodes: _Episodes, origin: Origin) -> list[EvaluatedEpisode]:
    return [replace(episode, origin=origin) for episode in episodes]
