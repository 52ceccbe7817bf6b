"""What an earlier run left of a dataset, and what the next run takes over from it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from robomme_data.answers.writer import PROVENANCE_FILE
from robomme_data.core.episode import Recording
from robomme_data.pipeline.conversion.install import OutputFolders
from robomme_data.pipeline.conversion.options import Options
from robomme_data.pipeline.conversion.workspace import Workspace
from robomme_data.pipeline.targets import TARGETS
from robomme_data.sources.source import ColorVerdict
from robomme_data.storage import kinds
from robomme_data.storage.cards.authorship import Authorship, StoredCard
from robomme_data.storage.dataset import Folder
from robomme_data.storage.manifest import CARD_FILE, EpisodeInfo

EPISODES_FILE = "episodes.parquet"


@dataclass(frozen=True)
class EarlierEpisode:
    """One episode of the output. Only the analysis folder tells more than `info`."""

    info: EpisodeInfo
    number: int | None = None
    file: Path | None = None
    signature: str | None = None  # format 1 has none
    frame_signature: str | None = None  # formats 1 and 2 have none
    color_evidence: str = ""


class EarlierOutput:
    """The folders of one dataset as they are before a run. There are none without a workspace."""

    def __init__(self, workspace: Workspace | None) -> None:
        self._files = OutputFolders(workspace) if workspace else None
        found = self._files.earlier if self._files else []
        self.folders = sorted(found, key=lambda folder: folder.kind != kinds.ANALYSIS)

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """Empty where the analysis folder, or that file of it, is lost."""
        path = self._find_in_analysis(PROVENANCE_FILE)
        return json.loads(path.read_bytes()) if path else {}

    @cached_property
    def episodes(self) -> list[EarlierEpisode]:
        """Those of the latest conversion, which the first of `folders` holds."""
        if not self.folders:
            return []
        infos = self.folders[0].info.episodes
        path = self._find_in_analysis(EPISODES_FILE)
        if path is None:
            return [EarlierEpisode(info) for info in infos]
        with path.open("rb") as file:
            table = pq.ParquetFile(file).read(["source_episode", "source_file"], use_threads=False)
        numbers, files = (column.to_pylist() for column in table.columns)
        unknown = [None] * len(infos)
        signatures = self.provenance.get("signatures", unknown)
        frame_signatures = self.provenance.get("frame_signatures", unknown)
        evidence = [color.get("evidence", "") for color in self.provenance.get("color", [{}] * len(infos))]
        return list(
            map(EarlierEpisode, infos, numbers, map(Path, files), signatures, frame_signatures, evidence)
        )

    def stale_folders(self) -> Iterator[Folder]:
        """Those that an earlier release left behind with other episodes."""
        return (each for each in self.folders if each.info.recordings != self.folders[0].info.recordings)

    def complete_options(self, options: Options) -> Options:
        """Add the folders that exist, so that a run leaves none of them stale.

        Where the run itself asks for no videos or no shards, those keep the codec that they have.
        """
        codecs: dict[str, Any] = {}
        for folder in self.folders:
            needs, recorded = TARGETS[folder.kind].needs, folder.manifest.options
            if needs == "videos" and not options.needs_videos:
                codecs |= {name: recorded[name] for name in ("video_codec", "crf") if name in recorded}
            if needs == "shards" and not options.needs_shards:
                codecs["image_codec"] = recorded["image_codec"]
        return options.with_folders([folder.kind for folder in self.folders], codecs)

    def complete_authorship(self, given: Authorship, pending_card: Path) -> Authorship:
        """Keep the prose and the licence of the cards, unless others are given."""
        paths = [pending_card, *(folder.path / CARD_FILE for folder in self.folders)]
        cards = [StoredCard.at(path) for path in paths]
        prose = next((card.prose for card in cards if card.prose), None)
        license = next((card.license for card in cards if card.license), None)
        return Authorship(prose if given.prose is None else given.prose, given.license or license)

    def color_of(self, recording: Recording) -> ColorVerdict | None:
        """Return the colour order that an earlier run established for these frames."""
        return self._colors.get(recording.frame_signature) or self._colors.get(recording.signature)

    def _find_in_analysis(self, name: str) -> Path | None:
        analysis = self._files.by_kind[kinds.ANALYSIS] if self._files else None
        return analysis.path / name if analysis and analysis.has(name) else None

    @cached_property
    def _colors(self) -> dict[str | None, ColorVerdict]:
        colors = {}
        for episode in self.episodes:
            rule, order = episode.info.color_rule, episode.info.color_order
            if (rule, order) == ("assumed", "bgr"):  # formats 1 and 2 assumed that only for a known writer
                rule = "writer"
            if rule in ("flag", "video", "writer"):
                key = episode.frame_signature or episode.signature
                colors[key] = ColorVerdict(rule, order, episode.color_evidence)
        return colors
