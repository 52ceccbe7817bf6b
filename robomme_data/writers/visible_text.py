"""Users' text with nothing in it that acts on a terminal, or that hides or reorders other text."""

import unicodedata

# Not unassigned characters: which those are depends on the version of Python.
_HIDDEN_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")
_JOINERS = "\u200c\u200d"  # Persian, Indic scripts and emoji are spelled with these


def visible(text: str) -> str:
    """Control and format characters are spelled out, as in a Python string."""
    return "".join(ascii(character)[1:-1] if _is_hidden(character) else character for character in text)


def _is_hidden(character: str) -> bool:
    return unicodedata.category(character) in _HIDDEN_CATEGORIES and character not in _JOINERS
