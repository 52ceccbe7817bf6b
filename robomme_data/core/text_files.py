"""Read a user's text file. It must be UTF-8, because a guessed encoding can give a wrong name."""

from pathlib import Path

from robomme_data.core.errors import DataError, Problem

_ADVICE = 'Save it as UTF-8 text. In a spreadsheet program, choose the file type "CSV UTF-8".'


def read_text_file(path: Path, max_bytes: int) -> str:
    r"""Return the text of a UTF-8 file, without a byte order mark and with every line ending as `\n`.

    Raises:
        DataError: If the file cannot be read, has more than `max_bytes` bytes, or is not UTF-8 text.
    """
    try:
        size = path.stat().st_size
        if size > max_bytes:
            raise DataError(Problem(path, f"holds {size:,} bytes; the limit is {max_bytes:,}"))
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise DataError(Problem(path, f"cannot be read ({error.strerror})")) from error
    except UnicodeDecodeError as error:
        raise DataError(Problem(path, f"is not UTF-8 text (byte {error.start})", advice=_ADVICE)) from error
    # UTF-16 without a byte order mark can be valid UTF-8, with a zero byte after each letter.
    if "\0" in text:
        raise DataError(Problem(path, "is not UTF-8 text (it has zero bytes)", advice=_ADVICE))
    return text
