"""Find the result files under a path, and pass each to the reader of its format."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import walk_folders
from robomme_data.core.wording import format_count
from robomme_data.evaluation.comparison.episodes import EvaluatedEpisode
from robomme_data.evaluation.comparison.notices import list_names
from robomme_data.evaluation.comparison.readers import RESULT_FORMATS, robomme_plus, server_log, vla_eval
from robomme_data.evaluation.comparison.readers.result_format import ResultFormat
from robomme_data.evaluation.comparison.result_file import (
    NoResultsError,
    ReadOptions,
    ResultFile,
    read_result_text,
)
from robomme_data.evaluation.comparison.served_results import join_with_evaluator_files
from robomme_data.evaluation.comparison.user_table.columns import TASK
from robomme_data.evaluation.comparison.user_table.episodes import read_episodes_from_rows
from robomme_data.evaluation.comparison.user_table.rows import TableRow, read_rows

_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")
_LOG_SUFFIXES = (".log", ".txt", "")  # Most such files are other logs, so only their start is read.
_STEP_HEADINGS = ("step", "timestep", "stepidx", "stepindex", "frame")
_DATABASE_ADVICE = "Run `vla-eval export` on it first."


@dataclass(frozen=True)
class _FileContent:
    """What one file holds: an evaluator's episodes, the rows of a user's table, or a log's evaluations.

    Rows and evaluations become episodes only later, together with the other files of the same run.
    """

    file: ResultFile
    episodes: Sequence[EvaluatedEpisode] = ()
    rows: Sequence[TableRow] = ()
    evaluations: Sequence[server_log.LoggedEvaluation] = ()


def read_episodes(paths: Sequence[Path], options: ReadOptions, notices: list[str]) -> list[EvaluatedEpisode]:
    """Return the episodes in all files and folders that the user gave under one name.

    Notices about the files are appended to `notices`.
    """
    contents: dict[Path, _FileContent] = {}
    for path in paths:
        # Links stay unresolved here, since the folders' names tell the task and the seed.
        absolute_path = Path(os.path.normpath(path.absolute()))
        for content in _read_file_or_folder(absolute_path, options, notices):
            contents.setdefault(content.file.path.resolve(), content)

    evaluations = list(chain.from_iterable(content.evaluations for content in contents.values()))
    episodes_by_file = {content.file: content.episodes for content in contents.values()}
    episodes, joined_files = join_with_evaluator_files(evaluations, episodes_by_file)
    other_contents = [content for content in contents.values() if content.file not in joined_files]

    rows: list[TableRow] = []
    for content in other_contents:
        if not (content.episodes or content.rows or content.evaluations):
            content.file.add_notice("holds no episode yet")
        episodes += content.episodes
        rows += content.rows
    episodes += read_episodes_from_rows(rows, options)
    if not episodes:
        raise DataError(Problem(paths[0], "holds no episode that counts"))

    notices += _merge_notices([content.file for content in other_contents])
    return episodes


def _merge_notices(files: Sequence[ResultFile]) -> Iterator[str]:
    """Yield each notice once, although there may be a file for each of 50 tasks."""
    paths_by_notice: dict[str, list[Path]] = {}
    for file in files:
        for notice in dict.fromkeys(file.notices):
            paths_by_notice.setdefault(notice, []).append(file.path)
    for notice, (first_path, *other_paths) in paths_by_notice.items():
        others = f" (and {format_count(len(other_paths), 'more file')})" if other_paths else ""
        yield f"{first_path}{others}: {notice}."


def _read_file_or_folder(path: Path, options: ReadOptions, notices: list[str]) -> list[_FileContent]:
    if path.is_dir():
        return _read_folder(path, options, notices)
    if path.suffix == ".sqlite":
        raise DataError(Problem(path, "is a database", advice=_DATABASE_ADVICE))
    return [_read_file(_prefer_episodes_to_totals(path), path, options)]


def _read_folder(folder: Path, options: ReadOptions, notices: list[str]) -> list[_FileContent]:
    contents = []
    skipped_paths = []
    for path in dict.fromkeys(map(_prefer_episodes_to_totals, _list_candidates(folder))):
        try:
            contents.append(_read_file(path, folder, options))
        except NoResultsError:
            skipped_paths.append(path)

    evaluator_folders = {
        content.file.path.parent for content in contents if not (content.rows or content.evaluations)
    }
    results = []
    for content in contents:
        if _is_step_log(content, evaluator_folders):
            skipped_paths.append(content.file.path)
        else:
            results.append(content)

    if not results:
        cause = "holds no result file of a known evaluator, and no results table"
        advice = _DATABASE_ADVICE if any(folder.glob("*.sqlite")) else ""
        raise DataError(Problem(folder, cause, advice=advice))
    if skipped_paths:
        names = list_names(path.relative_to(folder) for path in sorted(skipped_paths))
        notices.append(f"{folder}: no results in {names}.")
    return results


def _read_file(path: Path, user_path: Path, options: ReadOptions) -> _FileContent:
    text = read_result_text(path)
    if _is_saved_comparison(text):
        raise NoResultsError(Problem(path, "is a table that `compare` wrote, and has no episodes"))

    if server_log.is_log(text):
        file = ResultFile(path, user_path, server_log.FORMAT_NAME, options)
        return _FileContent(file, evaluations=server_log.read_evaluations(file, text))

    content = _parse_if_json(path, text)
    result_format = _find_format(content)
    if result_format:
        file = ResultFile(path, user_path, result_format.name, options)
        return _FileContent(file, episodes=list(result_format.read(file, content)))

    file = ResultFile(path, user_path, "table", options)
    rows = read_rows(file, text)
    if robomme_plus.is_comparison_table(rows):
        return _FileContent(file, episodes=list(robomme_plus.read_comparison_table(file, rows)))
    return _FileContent(file, rows=rows)


def _is_saved_comparison(text: str) -> bool:
    header = text.partition("\n")[0]
    return "p_uncorrected" in header and "episodes_needed" in header


def _is_step_log(content: _FileContent, evaluator_folders: set[Path]) -> bool:
    """Return whether this is a table in an evaluator's folder that has a step column, or has no task."""
    if not content.rows or evaluator_folders.isdisjoint(content.file.path.parents):
        return False
    cells = content.rows[0].cells
    return TASK not in cells or any(heading in cells for heading in _STEP_HEADINGS)


def _parse_if_json(path: Path, text: str) -> Any:
    """Return the parsed JSON, or the text itself if the file is not one JSON value."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        # An evaluator's file that is empty or half written must not be skipped as a file without results.
        must_be_json = path.suffix == ".json" and _has_evaluator_name(path.name)
        if must_be_json and not _starts_with_json_line(text):
            advice = "If the evaluator is still running, try again."
            raise DataError(Problem(path, f"not valid JSON ({error})", advice=advice)) from error
        return text


def _starts_with_json_line(text: str) -> bool:
    first_line = text.partition("\n")[0]
    try:
        return isinstance(json.loads(first_line), dict)
    except (ValueError, RecursionError):
        return False


def _has_evaluator_name(file_name: str) -> bool:
    return any(result_format.is_usual_name(file_name) for result_format in RESULT_FORMATS)


def _find_format(content: Any) -> ResultFormat | None:
    for result_format in RESULT_FORMATS:
        if result_format.recognises(content):
            return result_format
    return None


def _find_format_of_file(path: Path) -> ResultFormat | None:
    if not path.is_file():
        return None
    return _find_format(_parse_if_json(path, read_result_text(path)))


def _prefer_episodes_to_totals(path: Path) -> Path:
    """Return the evaluator's file of episodes beside a file of totals, or else `path` itself.

    The episodes tell more, and they are never out of date.
    """
    for result_format in RESULT_FORMATS:
        if path.name == result_format.totals_file_name and path.is_file():
            episodes_path = path.with_name(result_format.file_name)
            if _find_format_of_file(episodes_path):
                return episodes_path
    return path


def _list_candidates(top: Path) -> Iterator[Path]:
    """Yield the files that may hold results, without those in which an evaluator repeats its results."""
    for listing in walk_folders(top):
        summary_path = listing.path / robomme_plus.SUMMARY.file_name
        if _find_format_of_file(summary_path) is robomme_plus.SUMMARY:
            listing.subfolders.clear()  # The summary holds every result below it.
            yield summary_path
            continue

        # vla-eval keeps a table of steps for each episode in `episodes/`.
        is_vla_eval_folder = any(map(vla_eval.AGGREGATE.is_usual_name, listing.files))
        if is_vla_eval_folder and "episodes" in listing.subfolders:
            listing.subfolders.remove("episodes")
        listing.subfolders[:] = [name for name in listing.subfolders if not _is_hidden(name)]

        for name in listing.files:
            if not _is_hidden(name) and _may_hold_results(listing.path / name):
                yield listing.path / name


def _may_hold_results(path: Path) -> bool:
    if path.name.lower().endswith(_TABLE_SUFFIXES) or _has_evaluator_name(path.name):
        return True
    return path.suffix.lower() in _LOG_SUFFIXES and path.is_file() and server_log.starts_like_log(path)


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))
