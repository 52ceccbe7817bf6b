"""What `convert` returns."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ConvertedDataset:
    name: str
    folders: dict[str, Path]  # by kind, such as "arrow", "lerobot" and "analysis"
    sizes: dict[str, int]  # bytes, by kind
    episodes: int
    rows: int
    cameras: list[str]
    encoded_episodes: int  # the others were reused from an earlier run
    color_rules: list[str]


@dataclass(frozen=True)
class Conversion:
    datasets: list[ConvertedDataset]  # none for a `shard`, which leaves finalizing to a plain run
    skipped: list[str]  # what `skip_bad` left out, and why
    notices: list[str]
    images: int  # encoded by this run
    seconds: float
