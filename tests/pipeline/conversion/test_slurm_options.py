"""What `--engine slurm` checks and works out before it needs a cluster."""

import pytest

from robomme_data import UsageError, convert
from robomme_data.pipeline.conversion.slurm import to_whole_minutes


@pytest.mark.parametrize(
    ("limit", "minutes"),
    {"90": 90, "5:01": 6, "0:30": 1, "02:00:00": 120, "1-2": 1560, "1-2:03": 1563, "2-0:0:1": 2881}.items(),
)
def test_each_of_sbatchs_time_forms_gives_whole_minutes(limit, minutes):
    assert to_whole_minutes(limit) == minutes


@pytest.mark.parametrize("mem", ["", "lots", "1.5G", "-4G", "8G\n#SBATCH --exclusive"])
def test_memory_that_is_no_size_is_refused(tmp_path, out, mem):
    with pytest.raises(UsageError, match="--mem takes a size"):
        convert(tmp_path, out, engine="slurm", mem=mem)
