"""Define `ResultFormat`, which tells `compare` how to recognise and read one kind of result file."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any

from robomme_data.evaluation.comparison.episodes import EvaluatedEpisode
from robomme_data.evaluation.comparison.result_file import ResultFile


@dataclass(frozen=True)
class ResultFormat:
    """One kind of file that an evaluator writes.

    Both functions get the file's content: the parsed JSON, or the text if the file is not JSON.

    Attributes:
        name: A name that no other format has. Files of different formats are never joined into one seed.
        file_name: How the file's name usually ends, with `*` for any text. A folder is searched for such
            files, but only the content decides the format.
        recognises: Returns whether a file's content has this format.
        read: Returns the file's episodes.
        totals_file_name: The file beside this one that holds only its totals, and is skipped.
    """

    name: str
    file_name: str
    recognises: Callable[[Any], bool]
    read: Callable[[ResultFile, Any], Iterable[EvaluatedEpisode]]
    totals_file_name: str = ""

    def is_usual_name(self, file_name: str) -> bool:
        """Return whether a file of this format usually has such a name."""
        return fnmatch(file_name.lower(), f"*{self.file_name}")


def has_json_key(content: Any, key: str, kind: type = object) -> bool:
    """Return whether `content` is an evaluator's JSON object whose `key` holds a value of the type `kind`.

    An object with the key `success` never counts. It is a user's table of one row, whatever else it holds.
    """
    if not isinstance(content, dict) or "success" in content:
        return False
    return key in content and isinstance(content[key], kind)
