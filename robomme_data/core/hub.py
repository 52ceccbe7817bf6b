"""Download files from the Hugging Face Hub, and explain the errors of its client.

The client, huggingface_hub, decides which failed requests are tried again. It is imported on first use,
because local data does not need it.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

from robomme_data.core.errors import DataError, Problem, UsageError

_PARALLEL_DOWNLOADS = 8
_LOG_IN_ADVICE = "run `hf auth login`, or set HF_TOKEN"
_RESUME_ADVICE = "Files that have arrived are not transferred again."


def download_files(
    repo_id: str, names: Iterable[str], revision: str | None, repo_type: str = "dataset"
) -> list[Path]:
    """Download these files into the client's cache, and return their paths there, in the same order.

    The client's `snapshot_download` cannot do this job. Its older releases use a list of files that the Hub
    truncates, and during an outage they return an incomplete folder without an error.
    """
    from huggingface_hub import hf_hub_download

    def download(name: str) -> Path:
        return Path(hf_hub_download(repo_id, name, repo_type=repo_type, revision=revision))

    with ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool:
        return list(pool.map(download, names))


@contextmanager
def explain_hub_errors(repo_id: str, failure: str, revision: str | None = None) -> Iterator[None]:
    """Turn an error of the Hub's client into a `DataError` that names the repository and gives advice.

    Args:
        repo_id: The repository that the code inside the `with` block reads or writes.
        failure: What to say of an error that has no better explanation, such as "the upload stopped".
        revision: The commit, tag or branch that the user asked for.
    """
    from huggingface_hub import errors

    try:
        yield
    except DataError:
        raise
    except errors.HFValidationError as error:
        raise UsageError(str(error)) from error
    except Exception as error:  # Each release of the client has another HTTP library, with other errors.
        cause, advice = _find_cause_and_advice(error, failure, revision)
        raise DataError(Problem(Path(repo_id), cause, advice=advice)) from error


def get_http_status(error: BaseException | None) -> int | None:
    """Return the HTTP status behind an error of the client, or None if the Hub did not answer."""
    while error is not None:
        response = getattr(error, "response", None)
        if response is not None:
            return int(response.status_code)
        error = error.__cause__ or error.__context__
    return None


def _find_cause_and_advice(error: Exception, failure: str, revision: str | None) -> tuple[str, str]:
    from huggingface_hub import constants, errors

    if constants.HF_HUB_OFFLINE:
        return f"{failure}, because offline mode is on", "Unset HF_HUB_OFFLINE."
    if isinstance(error, errors.GatedRepoError):
        return "is gated", f"Ask for access on its Hub page. Then {_LOG_IN_ADVICE}."
    if isinstance(error, errors.RevisionNotFoundError) and revision:
        advice = "A commit belongs to one repository, so give the full name of that repository."
        return f"has no revision {revision!r}", advice
    if isinstance(error, errors.RepositoryNotFoundError):
        return "the Hub has no such repository", f"Check the name. If it is private, {_LOG_IN_ADVICE}."

    detail = " ".join(str(error).split())
    match get_http_status(error):
        case HTTPStatus.UNAUTHORIZED:
            return "the Hub does not accept your token", f"To log in again, {_LOG_IN_ADVICE}."
        case HTTPStatus.FORBIDDEN:
            advice = "Check your token. Publishing needs write access and free storage quota."
            return f"the Hub denied access ({detail})", advice
        case HTTPStatus.TOO_MANY_REQUESTS:
            return f"the Hub's rate limit is reached ({detail})", f"Try again in an hour. {_RESUME_ADVICE}"
        case HTTPStatus.BAD_REQUEST:
            advice = "If it names the licence, convert again with another --license."
            return f"the Hub refused the request ({detail})", advice
        case _:
            return f"{failure} ({detail})", f"Run the same command again. {_RESUME_ADVICE}"
