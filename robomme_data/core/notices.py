"""Say a notice once, although it applies to many datasets or files.

A notice has the form "SUBJECT: statement", as in "cups: episode 3 has no instruction.".
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

_SEPARATOR = ": "
_SUBJECTS_WIDTH = 80  # A list of subjects is cut after about this many characters.
_MAX_SIMILAR_STATEMENTS = 3  # Up to this many are short enough to read, so they are all shown.

# This matches what varies between similar statements: quoted text, and words such as "0-2,5" or "joint_3".
_DETAIL = re.compile(r"""'[^']*'(?!\w)|"[^"]*"|\S*[\d_]\S*""")


def merge_notices(notices: Iterable[str]) -> list[str]:
    """Return each statement once, after a list of its subjects. Many similar statements are shown by one.

    For example, "a: is empty." and "b: is empty." give "a, b: is empty.".
    """
    subjects_by_statement: dict[str, list[str]] = defaultdict(list)
    for notice in dict.fromkeys(notices):
        subject, separator, statement = notice.partition(_SEPARATOR)
        if separator:
            subjects_by_statement[statement].append(subject)
        else:
            subjects_by_statement[notice] = []

    statements_by_wording: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for statement in subjects_by_statement:
        wording = tuple(_DETAIL.sub("", statement).replace(",", " ").split())
        statements_by_wording[wording].append(statement)

    merged = []
    for statements in statements_by_wording.values():
        lines = [_join_notice(subjects_by_statement[statement], statement) for statement in statements]
        if len(lines) > _MAX_SIMILAR_STATEMENTS:
            hidden = sum(max(1, len(subjects_by_statement[statement])) for statement in statements[1:])
            lines = [f"{lines[0]} The result (--json) has {hidden:,} more notices like this one."]
        merged += lines
    return merged


def _join_notice(subjects: Sequence[str], statement: str) -> str:
    """Return the statement after as many subjects as fit, as in "a, b and 14 more: is empty."."""
    if not subjects:
        return statement
    listed = subjects[0]
    for count, subject in enumerate(subjects[1:], start=1):
        if len(listed) + len(subject) > _SUBJECTS_WIDTH:
            listed += f" and {len(subjects) - count:,} more"
            break
        listed += f", {subject}"
    return listed + _SEPARATOR + statement
