from fractions import Fraction

import pytest

from robomme_data import (
    Anchored,
    FrameSamp,
    Keyframes,
    Recent,
    Recurrent,
    SubtaskAnchored,
    TokenDrop,
    UsageError,
)
from robomme_data.history.spelling import parse_sampler

SPELLINGS = {
    "FrameSamp": FrameSamp(32),
    " FrameSamp(8)\n": FrameSamp(8),
    "FrameSamp.from_tokens(512, views=2)": FrameSamp(16),
    "Recent(seconds=1.5, fps=50/3)": Recent(seconds=1.5, fps=Fraction(50, 3)),
    "Anchored(Recent(frames=8, stride=4))": Anchored(Recent(frames=8, stride=4)),
    "Anchored(Keyframes)": Anchored(Keyframes()),
    "Recurrent(4, frames=9)": Recurrent(4, 9),
    "TokenDrop(128, camera='wrist')": TokenDrop(128, "wrist"),
    "TokenDrop(camera=wrist)": TokenDrop(512, "wrist"),
    "TokenDrop()": TokenDrop(),
    "SubtaskAnchored(5)": SubtaskAnchored(5),
}


@pytest.mark.parametrize(("text", "sampler"), SPELLINGS.items())
def test_a_sampler_is_read_as_typed_as_printed_and_as_json(text, sampler):
    assert [parse_sampler(each) for each in (text, repr(sampler), sampler.to_json())] == [sampler] * 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not a sampler"),
        ("FrameSamp(32", "is not a sampler"),
        ("framesamp(32)", "unknown sampler 'framesamp'; choose from: Recent"),
        ("32", "unknown sampler '32'"),
        ("Recent", "give seconds and fps"),
        ("Recent(60)", "positional argument"),
        ("FrameSamp(size=3)", "unexpected keyword argument 'size'"),
        ("FrameSamp(frames=3, frames=4)", "given twice|repeated"),
        ("FrameSamp(-1)", "at least 1"),
        ("FrameSamp(2**5)", "not a number"),
        ("Recent(seconds=1/0)", "is not a sampler"),
        ('{"sampler": "Other"}', "unknown sampler"),
    ],
)
def test_a_wrong_text_is_explained(text, message):
    with pytest.raises(UsageError, match=message):
        parse_sampler(text)


@pytest.mark.parametrize("text", ["open('made', 'w')", "FrameSamp(open('made', 'w').write('ab'))"])
def test_the_text_is_never_run(text, tmp_path):
    with pytest.raises(UsageError):
        parse_sampler(text)
    assert not (tmp_path / "made").exists()
