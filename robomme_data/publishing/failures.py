"""What to tell the user when a call to the Hub fails for good."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub.errors import OfflineModeIsEnabled

from robomme_data.core.retries import status_of
from robomme_data.errors import DataError, Problem

_RESUME = "Run the same command to go on: what has arrived is not sent again."


@contextmanager
def explained(repo_id: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # each release of the client has another HTTP library, with its own errors
        cause, advice = _explanation(error, repo_id.partition("/")[0])
        raise DataError(Problem(Path(repo_id), cause, advice=advice)) from error


def _explanation(error: Exception, user: str) -> tuple[str, str]:
    status = status_of(error)
    detail = " ".join(str(error).split())
    if isinstance(error, OfflineModeIsEnabled):
        return "cannot be reached in offline mode", "Unset HF_HUB_OFFLINE, or pass --dry-run."
    if status == 401:
        return "the Hub does not accept your token", "Run `hf auth login`, or set HF_TOKEN."
    if status == 403:
        advice = f"Log in with a token that has write access to {user}, and check its storage quota."
        return f"you may not write here ({detail})", advice
    if status == 400:
        return (
            f"the Hub refused the upload ({detail})",
            "If it names the licence, convert with another --license.",
        )
    return f"the upload stopped ({detail})", _RESUME
