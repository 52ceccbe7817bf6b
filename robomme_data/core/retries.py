"""Calling the Hugging Face Hub again where that can help: after a 429, a 5xx or a dropped connection."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

_WAITS_IN_SECONDS = (1, 2, 4, 8, 16, 32)
_LONGEST_WAIT_IN_SECONDS = 600
_USED_UP_QUOTA = re.compile(r";\s*r=0\s*;\s*t=(\d+)")  # in `RateLimit: "api";r=0;t=240`

# Errors go by the names of their classes, since each release of the client has another HTTP library.
_DROPPED = {
    *("ConnectionError", "TimeoutError"),  # Python
    *("ChunkedEncodingError", "Timeout"),  # requests, which also has a ConnectionError
    *("NetworkError", "RemoteProtocolError", "TimeoutException"),  # httpx
}
_UNREACHABLE = {"OfflineModeIsEnabled", "gaierror", "ConnectionRefusedError", "SSLCertVerificationError"}

_log = logging.getLogger("robomme_data")
_Result = TypeVar("_Result")


def retrying(call: Callable[[], _Result]) -> _Result:
    """`call` must be safe to repeat, since a request may take effect and still fail.

    A paged listing must be read to its end inside `call`. A Hub that is out of reach from the start, as it
    is without a network, is not waited for.
    """
    for attempt, usual_wait in enumerate(_WAITS_IN_SECONDS):
        try:
            return call()
        except Exception as error:
            status = status_of(error)
            classes = {base.__name__ for each in _causes(error) for base in type(each).__mro__}
            if status in (408, 429) or status >= 500:
                event, wait = f"the Hub answered {status}", _wait_after(_response_of(error), usual_wait)
            elif not status and classes & _DROPPED and (attempt or not classes & _UNREACHABLE):
                event, wait = "the connection to the Hub was lost", usual_wait
            else:
                raise
        _log.warning("%s; trying again in %d s.", event, wait)
        time.sleep(wait)
    return call()


def status_of(error: BaseException) -> int:
    """The HTTP status behind an error of the client, or 0 where there was no response."""
    response = _response_of(error)
    return 0 if response is None else int(response.status_code)


def _wait_after(response: Any, usual_wait: int) -> int:
    retry_after = response.headers.get("Retry-After", "")
    asked = [int(retry_after)] if retry_after.isdecimal() else []
    resets = _USED_UP_QUOTA.findall(response.headers.get("RateLimit", ""))
    asked += [max(int(seconds), 1) for seconds in resets]  # 0 may be rounded down
    return min(max(asked, default=usual_wait), _LONGEST_WAIT_IN_SECONDS)


def _response_of(error: BaseException) -> Any:
    responses = (getattr(each, "response", None) for each in _causes(error))
    return next((response for response in responses if response is not None), None)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those that it wraps."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
