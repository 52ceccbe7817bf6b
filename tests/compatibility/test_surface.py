"""A program written against a release keeps working. `surface.json` is written by `record_release.py`."""

import json
from pathlib import Path

import pytest

from tests.compatibility.surface import commands, python_names

# Both defaults report no progress.
RELEASED = json.loads(Path(__file__).with_name("surface.json").read_text().replace("=no_progress", "=None"))

# What was broken on purpose. CHANGELOG.md has the upgrade step of each. A new release empties this.
ON_PURPOSE = {
    "python": {
        "Analysis.results": ["is gone"],
        "Analysis.timeline": ["window_seconds=60 moved", "window_seconds=60 is gone"],
        "HistoryBuffer.push": ["is_video_demo=False moved", "is_video_demo=False is gone"],
        "Windows.buffer": ["*transform=True is gone"],
        "audit": ["*results=None is gone"],
        "demo": [
            "*cameras=('cam_head', 'cam_left_wrist', 'cam_right_wrist', 'cam_third_view') is gone",
            "*height=240 is gone",
            "*width=320 is gone",
            "*to=('arrow', 'lerobot') is gone",
        ],
        "load_windows": ["*scaled_decode=False is gone"],
    },
    "commands": {"audit": ["*--results=None is gone"]},
}


def breaks(released, now):
    """The ways in which a call that fitted the released parameters could fail or change now."""
    positional = [each for each in released if not each.startswith("*")]
    found = [
        f"{each} moved"
        for at, each in enumerate(positional)
        if not _same(each, [*now, ""][min(at, len(now))])
    ]
    found += [f"{each} is gone" for each in released if not any(_same(each, new) for new in now)]
    names = {_name(each) for each in released}
    return found + [f"{each} is required" for each in now if "=" not in each and _name(each) not in names]


def _name(parameter):
    return parameter.lstrip("*").partition("=")[0]


def _same(released, now):
    keeps_default = "=" not in released or released.partition("=")[2] == now.partition("=")[2]
    keeps_position = released.startswith("*") or not now.startswith("*")
    return _name(released) == _name(now) and keeps_default and keeps_position


@pytest.mark.parametrize(("part", "describe"), [("python", python_names), ("commands", commands)])
def test_every_released_name_still_takes_what_it_took(part, describe):
    now = describe()
    found = {
        name: breaks(released or [], now[name] or []) if name in now else ["is gone"]
        for name, released in RELEASED[part].items()
    }
    assert {name: faults for name, faults in found.items() if faults} == ON_PURPOSE[part]


@pytest.mark.parametrize(
    "now",
    [
        ["a", "*c=2"],
        ["b=1", "a", "*c=2"],
        ["a", "b=5", "*c=2"],
        ["a", "*b=1", "*c=2"],
        ["a", "b=1", "*c=2", "*d"],
    ],
)
def test_the_comparison_sees_each_kind_of_break(now):
    assert breaks(["a", "b=1", "*c=2"], now)
    assert not breaks(["a", "b=1", "*c=2"], ["a", "b=1", "c=2", "*d=3"])
