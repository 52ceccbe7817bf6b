"""Define the receipt of an encoded episode: what its source was like, and which files it gave.

A receipt names each file by its checksum. The file may still be staged in the workspace, or an output folder
may hold it, in which case that folder's manifest gives its path.
"""

from collections.abc import Sequence

from robomme_data.core.annotations import Segment
from robomme_data.core.digests import digest_values
from robomme_data.core.errors import Problem
from robomme_data.core.files import ENCODING_VERSION, Checksum
from robomme_data.core.media.frames import FrameKind, ImageCodec
from robomme_data.core.media.video_settings import VideoSettings
from robomme_data.pipeline.conversion.workspace import Workspace
from robomme_data.sources.files import FileState
from robomme_data.storage.formats.arrow import Stamp
from robomme_data.storage.formats.target import VideoSpan
from robomme_data.storage.manifest import StoredModel


class ShardReceipt(StoredModel):
    """An episode's Arrow shard, and the settings that it was written with."""

    file: Checksum
    image_codec: ImageCodec
    stamp: Stamp


class VideoReceipt(StoredModel):
    """An episode's videos by span and then by camera, and the colour histograms of their frames."""

    files: dict[VideoSpan, dict[str, Checksum]]
    histograms: Checksum
    settings: VideoSettings


class LabelReceipt(StoredModel):
    """An episode's labels of each step, or their problems. They are too slow to read while planning."""

    file: Checksum | None = None
    names: tuple[str, ...] = ()
    segments: tuple[Segment, ...] = ()
    problems: tuple[Problem, ...] = ()


class EpisodeReceipt(StoredModel):
    """All that encoding one episode gave.

    Attributes:
        encoding: The `ENCODING_VERSION` of the code that encoded it.
        source_state: The size and dates of each file that it depends on, and the version of its reader.
        source_digests: A digest of the source's content, by column.
        state: The `.npy` file of its states.
        action: The `.npy` file of its actions.
        execution_start: The first step after its video demonstration.
        frame_kinds: How many of its frames had a colour marker, had none, or were raw pixels.
    """

    encoding: int
    source_state: tuple[FileState | str | None, ...]
    source_digests: dict[str, str]
    state: Checksum
    action: Checksum
    execution_start: int
    frame_kinds: dict[FrameKind, int]
    labels: LabelReceipt | None = None
    shard: ShardReceipt | None = None
    videos: VideoReceipt | None = None

    @property
    def private_files(self) -> list[Checksum]:
        """The files that no output folder takes. They stay staged for the next run."""
        files = [self.state, self.action]
        if self.labels and self.labels.file:
            files.append(self.labels.file)
        if self.videos:
            files.append(self.videos.histograms)
        return files


def read_receipt(workspace: Workspace, key: str) -> EpisodeReceipt | None:
    """Return an episode's receipt, unless it is missing or from code that encodes differently."""
    receipt = workspace.read_receipt(key, EpisodeReceipt)
    return receipt if receipt and receipt.encoding == ENCODING_VERSION else None


def digest_recordings(receipts: Sequence[EpisodeReceipt]) -> str:
    """Return the digest of these episodes' states and actions, in order, as a manifest records it."""
    return digest_values([(receipt.state.sha256, receipt.action.sha256) for receipt in receipts])[:16]
