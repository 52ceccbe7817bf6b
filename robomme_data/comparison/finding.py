"""Finding the result files under a path, and telling by its content which evaluator wrote each."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robomme_data.comparison.evaluation import Evaluation, ResultFile, listed
from robomme_data.comparison.evaluators import lerobot, own, rmbench, robodojo, robomme, vla_eval
from robomme_data.comparison.rows import SUCCESS, NoResultsError, read_text
from robomme_data.comparison.saving import SIGNATURE
from robomme_data.errors import DataError, Problem
from robomme_data.tasks.spec import TaskSpec

_Reader = Callable[[ResultFile, Any], Iterator[Evaluation]]

_DETAILED = {"metrics.json": "progress.json", "log.json": "progress.json", "_result.txt": "eval_log.txt"}
_EVALUATORS_NAMES = (*_DETAILED, *_DETAILED.values(), "_result.json", "_aggregate.json", "eval_info.json")
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json")
_DATABASE_ADVICE = "Run `vla-eval export` on it first."


@dataclass(frozen=True)
class Finder:
    specs: Mapping[str, TaskSpec]  # by their names in lower case
    default_task: str
    notices: list[str]

    def files_under(self, path: Path) -> Iterator[tuple[Path, list[Evaluation]]]:
        path = Path(os.path.normpath(path.absolute()))
        if not path.is_dir():
            if path.suffix == ".sqlite":
                raise DataError(Problem(path, "is a database", advice=_DATABASE_ADVICE))
            yield (path := _most_detailed(path)), self._read(path)
            return

        candidates = list(_walk(path))
        # vla-eval, for one, keeps a table of steps for each episode below its results.
        evaluators = {
            file.parent / "episodes" for file in candidates if file.name.endswith("_aggregate.json")
        }
        others, is_empty = [], True
        for file in dict.fromkeys(map(_most_detailed, candidates)):
            if not evaluators.isdisjoint(file.parents):
                continue
            try:
                yield file, self._read(file)
                is_empty = False
            except NoResultsError:
                others.append(file.relative_to(path))
        if is_empty:
            advice = _DATABASE_ADVICE if any(path.glob("*.sqlite")) else ""
            raise DataError(
                Problem(
                    path, "holds no result file of a known evaluator, and no results table", advice=advice
                )
            )
        if others:
            self.notices.append(f"{path}: no results in {listed(others)}.")

    def _read(self, path: Path) -> list[Evaluation]:
        file, text = ResultFile(path, self.notices), read_text(path)
        if text.startswith(rmbench.LOG_TITLE):
            return list(rmbench.read_log(file, text))
        if text.startswith(rmbench.SUMMARY_TITLE) and "Instruction Type:" in text:
            return list(rmbench.read_summary(file, text))
        if SIGNATURE in text[-200:]:
            raise NoResultsError(Problem(path, "is a table that `compare` wrote, and has no episodes"))
        try:
            content = json.loads(text)
        except (ValueError, RecursionError) as error:
            if path.suffix == ".json" and path.name.endswith(_EVALUATORS_NAMES) and not _has_json_lines(text):
                advice = "If the evaluator is still running, try again."
                raise DataError(Problem(path, f"not valid JSON ({error})", advice=advice)) from error
            content = None
        if isinstance(content, dict) and (reader := _reader_of(content)):
            return list(reader(file, content))
        return list(own.read_table(file, text, self.specs, self.default_task))


def _reader_of(content: dict[str, Any]) -> _Reader | None:
    signs: list[tuple[str, type, _Reader]] = [
        ("completed", dict, robomme.read_challenge),
        ("per_task", dict, robomme.read_challenge_totals),
        ("success_rate", dict, robomme.read_mme_vla_totals),
        ("details", dict, robodojo.read_robodojo),
        ("per_task", list, lerobot.read_lerobot),
        ("per_episode", list, lerobot.read_lerobot),
    ]
    if SUCCESS in content:  # a table of one row
        return None
    for key, kind, reader in signs:
        if isinstance(content.get(key), kind):
            return reader
    if "tasks" in content and content.keys() & {"benchmark", "harness_version"}:
        return vla_eval.read_vla_eval
    is_by_task = all(isinstance(value, dict) for value in content.values())
    return robomme.read_mme_vla if is_by_task and content.keys() & robomme.robomme_tasks() else None


def _has_json_lines(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(text.partition("\n")[0]), dict)
    return False


def _most_detailed(path: Path) -> Path:
    """Totals give way to the episodes beside them, which are also never out of date."""
    if (
        path.name in _DETAILED
        and path.is_file()
        and (other := path.with_name(_DETAILED[path.name])).is_file()
    ):
        return other
    return path


def _walk(top: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise DataError(Problem(Path(error.filename), f"cannot be read ({error.strerror})"))

    seen = set()
    for folder, subfolders, names in os.walk(top, onerror=refuse, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__MACOSX")))
        for name in sorted(names):
            if name.lower().endswith((*_EVALUATORS_NAMES, *_TABLE_SUFFIXES)) and not name.startswith("."):
                yield Path(folder, name)
