"""Select and describe cells of the map's table, for the checks that judge it.

A cell's *gain* is the share of a blind guess's errors that reading its frames corrects.
"""

import pandas as pd

from robomme_data.auditing.checks.shortcuts.parts import WHOLE_ANSWER, WHOLE_ORDER
from robomme_data.auditing.checks.visibility.readout import Visibility, measure_gain
from robomme_data.auditing.checks.visibility.stretches import StretchRole
from robomme_data.core.wording import format_ranges

# A scene that leaves two of the possible answers open allows a gain of at most 1/2. Clearly more is a cue.
CLEAR_GAIN = 2 / 3


def select_roles(cells: pd.DataFrame, *roles: StretchRole) -> pd.DataFrame:
    """Return the cells that have one of these roles."""
    return cells[cells["role"].isin([role.value for role in roles])]


def select_verdict(cells: pd.DataFrame, verdict: Visibility) -> pd.DataFrame:
    """Return the cells that have this verdict."""
    return cells[cells["verdict"] == verdict.value]


def select_clear(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the visible cells in which some part of the answer is read nearly always."""
    visible = select_verdict(cells, Visibility.VISIBLE)
    return visible[measure_part_gains(visible) >= CLEAR_GAIN]


def measure_whole_gains(cells: pd.DataFrame) -> pd.Series:
    """Return each cell's gain on the whole answer."""
    return measure_gain(cells["accuracy"], cells["chance"])


def measure_part_gains(cells: pd.DataFrame) -> pd.Series:
    """Return each cell's gain on the part of the answer that is read best."""
    return measure_gain(cells["part_accuracy"], cells["part_chance"])


def list_steps(cells: pd.DataFrame) -> set[int]:
    """Return the steps of a typical episode that these cells cover."""
    return set[int]().union(*map(range, cells["start"], cells["stop"]))


def describe_places(cells: pd.DataFrame) -> str:
    """Return a text such as "cam_head at steps 0-65, 80; wrist at steps 10-19"."""
    places = []
    for camera, of_camera in cells.groupby("camera", sort=False):
        steps = list_steps(of_camera)
        places.append(f"{camera} at {'step' if len(steps) == 1 else 'steps'} {format_ranges(steps)}")
    return "; ".join(places)


def describe_best_accuracy(cells: pd.DataFrame) -> str:
    """Return a sentence on the cell in which the answer is read best."""
    best = cells.loc[measure_part_gains(cells).idxmax()]
    part = "it" if best["part"] in (WHOLE_ORDER, WHOLE_ANSWER) else best["part"]
    return (
        f"{part} is read in {best['part_accuracy']:.0%} of {best['n']} held-out scenes "
        f"(a blind guess gets {best['part_chance']:.0%})"
    )
