"""The text files of RMBench's evaluator, which RoboTwin 2.0 writes too."""

import re
from collections.abc import Iterator

from robomme_data.comparison.evaluation import Evaluation, Outcome, ResultFile, is_time
from robomme_data.comparison.results_table import NOT_GIVEN
from robomme_data.core.wording import excerpt
from robomme_data.errors import DataError, Problem

LOG_TITLE, SUMMARY_TITLE = "Eval log for ", "Timestamp:"

_EPISODES = 100
_SEED_BLOCK = 100_000  # the scenes of `--seed S` count up from (S + 1) times this
_EPISODE = re.compile(r"episode_id=\d+, *seed=(\d{1,18}), *result=(Success|Fail)")
_RATE = re.compile(r"^(?:Success Rate:)? *(\d+\.?\d*) *$", re.MULTILINE)  # bare, from the TCP client
_INSTRUCTIONS = re.compile(r"^Instruction Type: *(\S+)", re.MULTILINE)


def read_log(file: ResultFile, text: str) -> Iterator[Evaluation]:
    title, *lines = (line.strip() for line in text.split("\n"))
    names = title.removeprefix(LOG_TITLE).split(" | ", 3)
    seeds, outcomes = [], []
    for number, line in enumerate(lines, 2):
        if found := _EPISODE.fullmatch(line):
            seeds.append(int(found[1]))
            outcomes.append(Outcome(found[2] == "Success", f"seed {seeds[-1]}"))
        elif line.startswith("e") and number == len(lines) + 1:
            file.notice(f"line {number} is cut off, so it is left out")
        elif line and not line.startswith(SUMMARY_TITLE):
            raise DataError(Problem(file.path, f"{excerpt(line)} is no episode's result", f"line {number}"))

    summary = file.beside("_result.txt")
    if summary and outcomes:
        stated, counted = _rate(summary), sum(each.success for each in outcomes) / len(outcomes)
        if stated is not None and abs(stated - counted) > 1e-3:
            file.notice(f"its episodes give {counted:.1%}, which is used, and _result.txt says {stated:.1%}")
    seed = f"seed {seeds[0] // _SEED_BLOCK - 1}" if seeds and seeds[0] >= _SEED_BLOCK else ""
    yield _evaluation(file, names, outcomes, seed, summary)


def read_summary(file: ResultFile, text: str) -> Iterator[Evaluation]:
    if (rate := _rate(text)) is None:
        raise DataError(Problem(file.path, "does not give exactly one success rate"))
    file.notice(f"holds only a rate, so {_EPISODES} episodes are assumed. Pairs need an eval_log.txt")
    # Its folder is TASK/POLICY/CONFIG/CHECKPOINT/TIME.
    is_in_place = len(file.folders) > 5 and is_time(file.folders[0])
    names = file.folders[4:0:-1] if is_in_place else [NOT_GIVEN]
    yield _evaluation(file, names, file.successes_of(rate, _EPISODES), "", text)


def _rate(summary: str) -> float | None:
    rates = _RATE.findall(summary)
    return float(rates[0]) if len(rates) == 1 else None


def _evaluation(
    file: ResultFile, names: list[str], outcomes: list[Outcome], seed: str, summary: str | None
) -> Evaluation:
    task, policy, config, checkpoint, *_ = *names, "", "", ""
    instructions = "".join(_INSTRUCTIONS.findall(summary or ""))
    return Evaluation(
        task,
        outcomes,
        seed=seed,
        checkpoint=checkpoint,
        variant={"benchmark": "RMBench", "policy": policy, "config": config, "instructions": instructions},
        settings={"config": config, "instructions": instructions},
        expected=0 if summary else _EPISODES,
        # Without a seed, nothing tells another attempt from the evaluation of other scenes.
        attempts=file.path.parents[1] if seed and is_time(file.folders[0]) else None,
    )
