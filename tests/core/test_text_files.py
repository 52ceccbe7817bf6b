from pathlib import Path

import pytest

from robomme_data import DataError
from robomme_data.core.text_files import read_text_file


def read(content, max_bytes=100):
    Path("a.txt").write_bytes(content)
    return read_text_file(Path("a.txt"), max_bytes)


def test_a_byte_order_mark_and_any_line_ending_are_read():
    assert read("é\r\nb\rc\n".encode("utf-8-sig")) == "é\nb\nc\n"


@pytest.mark.parametrize("content", ["é".encode("cp1252"), "a".encode("utf-16"), "a".encode("utf-16-le")])
def test_another_encoding_is_refused(content):
    with pytest.raises(DataError, match=r"a.txt: is not UTF-8 text .* Save it as UTF-8"):
        read(content)


def test_a_file_that_is_too_large_or_missing_is_refused():
    with pytest.raises(DataError, match="holds 3 bytes; the limit is 2"):
        read(b"abc", max_bytes=2)
    with pytest.raises(DataError, match=r"b.txt: cannot be read"):
        read_text_file(Path("b.txt"), 100)
