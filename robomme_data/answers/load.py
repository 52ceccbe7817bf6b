"""Opening the answer stream."""

from os import PathLike

from robomme_data.answers.analysis import Analysis
from robomme_data.dataset.finding import locate
from robomme_data.kinds import ANALYSIS


def load_analysis(
    source: str | PathLike[str], *, frames: str | PathLike[str] | None = None, revision: str | None = None
) -> Analysis:
    """Open a dataset's answers, by folder, name or Hub id.

    `frames` names the policy folder for work that needs pixels; the default is the sibling, which for a
    Hub id is fetched only then. `revision` is a commit, tag or branch of the analysis repository.
    """
    folder = locate(source, ANALYSIS, revision=revision)
    # A policy loader that is given the analysis repository's id goes to its siblings.
    return Analysis(folder, frames or (folder.repository.id if folder.repository else None))
