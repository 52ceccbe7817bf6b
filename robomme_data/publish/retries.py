"""Calling the Hub: trying again where that can help, and saying what to do where it cannot."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from huggingface_hub.errors import OfflineModeIsEnabled

from robomme_data.core.errors import DataError, Problem

# The client retries blob transfers by itself, but not commits, tags or settings.
_WAITS_IN_SECONDS = (1, 2, 4, 8, 16, 32)
_LONGEST_WAIT_IN_SECONDS = 600
_RESUME = "Run the same command to go on: what has arrived is not sent again."

_log = logging.getLogger("robomme_data")
_Result = TypeVar("_Result")


def retrying(call: Callable[[], _Result]) -> _Result:
    """`call` must be safe to repeat, since a request may take effect and still fail."""
    for usual_wait in _WAITS_IN_SECONDS:
        try:
            return call()
        except Exception as error:
            status, retry_after = _response_behind(error)
            if status != 429 and status < 500:
                raise
            wait = min(int(retry_after), _LONGEST_WAIT_IN_SECONDS) if retry_after.isdecimal() else usual_wait
            _log.warning("the Hub answered %d; trying again in %d s.", status, wait)
            time.sleep(wait)
    return call()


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
    status, _ = _response_behind(error)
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


def _response_behind(error: BaseException | None) -> tuple[int, str]:
    """Its status and Retry-After, or 0 where there was no response. The client wraps some errors."""
    while error is not None:
        if (response := getattr(error, "response", None)) is not None:
            return response.status_code, response.headers.get("Retry-After", "")
        error = error.__cause__
    return 0, ""
