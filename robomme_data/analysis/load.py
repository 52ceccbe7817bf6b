"""Opening the answer stream."""

from os import PathLike

from robomme_data.analysis.analysis import Analysis
from robomme_data.core.manifest import ANALYSIS
from robomme_data.loaders.locate import locate


def load_analysis(source: str | PathLike[str], *, frames: str | PathLike[str] | None = None) -> Analysis:
    """Open a data set's answers, by folder or by name.

    `frames` names the policy folder for work that needs pixels; the default is the sibling.
    """
    return Analysis(locate(source, ANALYSIS), frames)
