"""The readers of result files, with one module for each evaluator.

To add an evaluator, write a module like `robodojo.py`, and list its format in `RESULT_FORMATS`.
"""

from robomme_data.evaluation.comparison.readers import (
    lerobot,
    mme_vla,
    rmbench,
    robodojo,
    robomme_challenge,
    robomme_plus,
    vla_eval,
)

# The first format that recognises a file reads it. A file that none recognises is read as a user's table.
RESULT_FORMATS = (
    rmbench.LOG,
    rmbench.SUMMARY,
    robomme_plus.SUMMARY,
    robomme_plus.EPISODE_RESULT,
    robomme_challenge.PROGRESS,
    robomme_challenge.TOTALS,
    mme_vla.TOTALS,
    robodojo.RESULT,
    lerobot.EVAL_INFO,
    vla_eval.AGGREGATE,
    mme_vla.PROGRESS,
)
