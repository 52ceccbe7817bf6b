"""List the columns that a user's table may have, and the headings that stand for each."""

import re

from robomme_data.evaluation.comparison.episodes import BENCHMARK, CHECKPOINT, SPLIT
from robomme_data.evaluation.comparison.result_file import ReadOptions

TASK = "task"
SUITE = "suite"
SUCCESS = "success"
SCORE = "score"
EVENTS = "events"
SEED = "seed"
EPISODE = "episode"
DIFFICULTY = "difficulty"
ERROR = "error"
TRAIN_SEED = "train_seed"
ANSWER = "answer"
IGNORED = "ignored"  # `--column HEADING=ignored` drops a column.

OUTCOME_COLUMNS = (SUCCESS, SCORE, EVENTS)
SETTING_COLUMNS = (BENCHMARK, SPLIT, "max_steps", "action_space", "task_config")
RUN_COLUMNS = (
    "policy",
    "model",
    "method",
    "agent",
    "algorithm",
    "variant",
    CHECKPOINT,
    "config",
    "experiment",
    "run",
    "condition",
)

# These may also be headed `policy_name` or `policy_id`, and a table may have both.
LABEL_COLUMNS = (SEED, EPISODE, DIFFICULTY, ERROR, TRAIN_SEED, *RUN_COLUMNS)

COLUMNS = (TASK, SUITE, *OUTCOME_COLUMNS, *LABEL_COLUMNS, *SETTING_COLUMNS, ANSWER, IGNORED)

_SYNONYMS = {
    "task_name": TASK,
    "is_success": SUCCESS,
    "succeeded": SUCCESS,
    "episode_index": EPISODE,
    "episode_idx": EPISODE,
    "episode_number": EPISODE,
    "env_seed": SEED,
    "eval_seed": SEED,
    "episode_seed": SEED,
    "training_seed": TRAIN_SEED,
    "ckpt": CHECKPOINT,
    "step_limit": "max_steps",
    "max_episode_steps": "max_steps",
}


def simplify_heading(heading: str) -> str:
    """Return only the letters and digits of a heading, in lower case: "Train Seed" gives "trainseed"."""
    return re.sub(r"[\W_]", "", heading.casefold())


def _list_headings() -> dict[str, str]:
    headings = {column: column for column in COLUMNS} | _SYNONYMS
    for column in LABEL_COLUMNS:
        headings[f"{column}_name"] = column
        headings[f"{column}_id"] = column
    return {simplify_heading(heading): column for heading, column in headings.items()}


_COLUMNS_BY_HEADING = _list_headings()


def find_column(heading: str, options: ReadOptions) -> str | None:
    """Return the column that a heading stands for, or None. The user's `--column` is asked first."""
    simple_heading = simplify_heading(heading)
    return options.columns.get(simple_heading) or _COLUMNS_BY_HEADING.get(simple_heading)
