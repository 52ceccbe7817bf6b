"""Read the folders that earlier runs wrote for a dataset, and the settings that the next run keeps."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from robomme_data.answers.writer import PROVENANCE_FILE
from robomme_data.core.episode import Recording
from robomme_data.pipeline.conversion.install import OutputFolders
from robomme_data.pipeline.conversion.options import ConversionOptions
from robomme_data.pipeline.conversion.workspace import Workspace
from robomme_data.pipeline.targets import TARGETS
from robomme_data.sources.source import ColorVerdict
from robomme_data.storage import kinds
from robomme_data.storage.cards.authorship import Authorship, StoredCard
from robomme_data.storage.cards.pictures import list_picture_names
from robomme_data.storage.dataset import Folder
from robomme_data.storage.formats.arrays import read_parquet
from robomme_data.storage.manifest import CARD_FILE, EpisodeInfo, is_picture

EPISODES_FILE = "episodes.parquet"


@dataclass(frozen=True)
class EarlierEpisode:
    """One episode of the existing output. Without an intact analysis folder, only `info` is known.

    Attributes:
        info: What the manifest says.
        number: Its number in the source.
        file: Its source file.
        signature: The `Recording.signature` that it had.
        frame_signature: The `Recording.frame_signature` that it had. Format 2 has none.
        color_evidence: Why its colour order was chosen.
    """

    info: EpisodeInfo
    number: int | None = None
    file: Path | None = None
    signature: str | None = None
    frame_signature: str | None = None
    color_evidence: str = ""


class EarlierOutput:
    """The folders of one dataset as they are before a run.

    Attributes:
        folders: The existing folders. Without a workspace there are none.
        latest: The folder that shows the latest conversion, or None if there are no folders. Every
            conversion writes the analysis folder, so this is that folder if it exists.
    """

    def __init__(self, workspace: Workspace | None) -> None:
        self._output = OutputFolders(workspace) if workspace else None
        existing = self._output.existing if self._output else []
        self.folders = sorted(existing, key=lambda folder: folder.kind != kinds.ANALYSIS)
        self.latest = self.folders[0] if self.folders else None

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """The content of the analysis folder's provenance file. It is empty if that file is lost."""
        path = self._find_in_analysis(PROVENANCE_FILE)
        return json.loads(path.read_bytes()) if path else {}

    @cached_property
    def episodes(self) -> list[EarlierEpisode]:
        """The episodes of the latest conversion."""
        if self.latest is None:
            return []
        infos = self.latest.info.episodes
        path = self._find_in_analysis(EPISODES_FILE)
        if path is None:
            return [EarlierEpisode(info) for info in infos]
        rows = read_parquet(path, ["source_episode", "source_file"]).to_pylist()
        return [
            EarlierEpisode(
                info,
                number=row["source_episode"],
                file=Path(row["source_file"]),
                signature=self._get_provenance_entry("signatures", index),
                frame_signature=self._get_provenance_entry("frame_signatures", index),
                color_evidence=(self._get_provenance_entry("color", index) or {}).get("evidence", ""),
            )
            for index, (info, row) in enumerate(zip(infos, rows, strict=True))
        ]

    def find_stale_folders(self) -> list[Folder]:
        """Return the folders with other episodes than the latest conversion, as after a killed run."""
        latest = self.latest
        return [
            folder for folder in self.folders if latest and folder.info.recordings != latest.info.recordings
        ]

    def complete_options(self, options: ConversionOptions) -> ConversionOptions:
        """Add the existing folders to the options, so that a run leaves none of them stale.

        If the run itself asks for no videos, the existing videos keep their codec. So do the shards.
        """
        codecs: dict[str, Any] = {}
        for folder in self.folders:
            needs = TARGETS[folder.kind].needs
            recorded = folder.manifest.options
            if needs == "videos" and not options.needs_videos:
                codecs |= {name: recorded[name] for name in ("video_codec", "crf") if name in recorded}
            if needs == "shards" and not options.needs_shards:
                codecs["image_codec"] = recorded["image_codec"]
        return options.with_folders([folder.kind for folder in self.folders], codecs)

    def complete_authorship(self, requested: Authorship, pending_card: Path) -> Authorship:
        """Return the cards' text, pictures and licence. What was not requested stays as it was."""
        paths = [pending_card, *(folder.path / CARD_FILE for folder in self.folders)]
        cards = [StoredCard.read(path) for path in paths]
        earlier_prose = next((card.prose for card in cards if card.prose), None)
        earlier_license = next((card.license for card in cards if card.license), None)
        license = requested.license or earlier_license
        if requested.prose is not None:  # An empty text removes the earlier one.
            return replace(requested, license=license)
        return Authorship(earlier_prose, license, self._read_pictures(earlier_prose or ""))

    def _read_pictures(self, prose: str) -> dict[str, bytes]:
        """Return those pictures of an earlier text of which an intact copy is left."""
        pictures = {}
        for name, folder in product(list_picture_names(prose), self.folders):
            file = folder.manifest.files.get(name)
            path = self._output.find(file) if self._output and file else None
            if path and is_picture(name):
                pictures[name] = path.read_bytes()
        return pictures

    def find_color_verdict(self, recording: Recording) -> ColorVerdict | None:
        """Return the colour order that an earlier run established for these frames, if any."""
        verdicts = self._color_verdicts
        return verdicts.get(recording.frame_signature) or verdicts.get(recording.signature)

    @cached_property
    def _color_verdicts(self) -> dict[str, ColorVerdict]:
        verdicts = {}
        for episode in self.episodes:
            rule = episode.info.color_rule
            order = episode.info.color_order
            if rule == "assumed" and order == "bgr":  # Format 2 assumed BGR only for a known writer.
                rule = "writer"
            signature = episode.frame_signature or episode.signature
            if signature and rule in ("flag", "video", "writer"):
                verdicts[signature] = ColorVerdict(rule, order, episode.color_evidence)
        return verdicts

    def _get_provenance_entry(self, field: str, episode: int) -> Any:
        """Return an episode's entry in one of the provenance's lists, or None if there is no such list."""
        entries = self.provenance.get(field)
        return entries[episode] if entries else None

    def _find_in_analysis(self, name: str) -> Path | None:
        if self._output is None:
            return None
        analysis = self._output.by_kind[kinds.ANALYSIS]
        return analysis.path / name if analysis.has_intact(name) else None
