"""The statistics that a trainer gets: those of the samples, widened where too narrow to divide by."""

import numpy as np

from robomme_data import columns
from robomme_data.core.statistics import Statistics
from robomme_data.formats.safe_statistics import SafeStatistics
from robomme_data.loaders.windows import Windows


def safe_statistics(windows: Windows) -> dict[str, Statistics]:
    statistics = {
        key: {name: np.array(values) for name, values in own.items()}
        for key, own in windows.statistics().items()
    }
    robots = windows._robots()  # noqa: SLF001
    narrowest = {
        columns.STATE: min(len(robot.state_names) for robot in robots),
        columns.ACTION: min(len(robot.action_names) for robot in robots),
    }
    for key, width in narrowest.items():  # a trainer also normalises the zeros that `pad_to` adds
        statistics[key]["min"][width:] = statistics[key]["min"][width:].clip(max=0)
        statistics[key]["max"][width:] = statistics[key]["max"][width:].clip(min=0)
    return {
        key: SafeStatistics.of(np.full(exact["mean"].shape, "").tolist(), exact).safe
        for key, exact in statistics.items()
    }
