"""The check for copies, which tells the user if several episodes hold the same recording. It never fails."""

from robomme_data.auditing.report import CheckOutcome, DatasetReport
from robomme_data.auditing.task import AuditedTask
from robomme_data.core.wording import format_count


def check_copies(report: DatasetReport, task: AuditedTask) -> None:
    """Add a verdict if the task has fewer distinct recordings than episodes."""
    episode_count = len(task.episodes)
    distinct_count = len(task.drop_copies(task.episodes.index))
    if distinct_count < episode_count:
        recordings = format_count(distinct_count, "distinct recording")
        detail = f"the {episode_count} episodes hold {recordings}; every check counts copies once"
        report.add("copies", CheckOutcome.INFO, detail)
