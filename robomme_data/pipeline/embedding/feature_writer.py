"""Write one feature folder, and keep what earlier runs have put into it.

The arrays are too large to stage, so they go straight into the folder, which is marked unfinished until all
are there. A receipt in the workspace says which frames an episode's arrays came from.
"""

import hashlib
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from robomme_data.core.digests import digest_values
from robomme_data.core.episode import Camera
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import INCOMING, Checksum, flush_to_disk
from robomme_data.core.media.encoders import EncoderRecord, FrameEncoder
from robomme_data.core.media.probes import EncoderProbe
from robomme_data.pipeline.conversion.workspace import Workspace
from robomme_data.pipeline.folder_writer import FolderWriter, is_intact
from robomme_data.storage import kinds
from robomme_data.storage.array_files import ArrayFile
from robomme_data.storage.cards.authorship import Authorship, StoredCard
from robomme_data.storage.cards.card import render_local_documents
from robomme_data.storage.dataset import READ_FROM, Folder, describe_frame_storage
from robomme_data.storage.formats.features import (
    ENCODER,
    FILE_PATTERN,
    FeatureTarget,
    list_camera_files,
    map_array,
    read_encoder_record,
)
from robomme_data.storage.manifest import CARD_FILE, DOCUMENTS, DatasetInfo, Manifest, StoredModel
from robomme_data.storage.store import Store

_OTHER_ENCODER = "holds other features than this encoder gives"
_REPLACE = "Choose another --name, or pass --overwrite to replace it."
_MAX_SETTINGS_NAMED = 2
_UNKNOWN_RUN = ""  # A receipt that was made from the manifest does not know its run.


class FeatureReceipt(StoredModel):
    """The arrays of one episode.

    Attributes:
        inputs: A digest of the encoder's record, and of the files that hold the episode's frames.
        run: The run that wrote the arrays. All arrays of one run come from the same encoder.
        files: The checksum of each array, by its path within the folder.
    """

    inputs: str
    run: str
    files: dict[str, Checksum]


class FeatureWriter:
    """The feature folder of one dataset, while its workspace is claimed.

    Call `keep_earlier_features` unless all is to be replaced. Then call `begin`, `write_array` for each
    array, `confirm` for each episode, and `finish`.

    Attributes:
        store: The frames.
        record: What the encoder is, and what it gives.
        path: The feature folder.
        cameras: The cameras to encode.
    """

    def __init__(self, store: Store, workspace: Workspace, name: str, record: EncoderRecord) -> None:
        """Raise `DataError` if something that we did not write is at the folder's path."""
        self.store = store
        self.record = record
        self.path = workspace.out / workspace.name
        self.cameras = store.info.features.with_cameras(record.shapes).cameras
        self._workspace = workspace
        self._kind = kinds.features(name)
        self._folder = FolderWriter(workspace, store.info.name, self._kind, self.path, trust_dates=True)
        self._run = uuid.uuid4().hex
        # The probes are left out, because their last digits change with the device.
        self._record_digest = digest_values(replace(record, probes={}).as_dict())
        self._receipts: dict[int, FeatureReceipt] = {}
        if self._folder.is_foreign:
            cause = "exists, and robomme-data did not write it for this dataset"
            raise DataError(Problem(self.path, cause, advice="Choose another --name."))

    def keep_earlier_features(self, encoder: FrameEncoder) -> None:
        """Find the episodes that are done. Raise `DataError` if they are from another encoder."""
        if self._folder.manifest is None:
            return
        earlier = Folder(self.path, self._folder.manifest)
        if problems := list(self._find_conflicts(earlier)):
            raise DataError(*problems)
        has_same_frames = earlier.find_mismatch(self.store.folder) is None
        for episode in range(len(self.store.info.episodes)):
            if receipt := self._find_intact_receipt(episode, trust_manifest=has_same_frames):
                self._receipts[episode] = receipt
        earlier_record = read_encoder_record(earlier)
        self._require_same_features(encoder, earlier_record)
        # The first run's probes stay, so that a rerun changes no byte and small changes cannot add up.
        probes = {size: earlier_record.probes.get(size, probe) for size, probe in self.record.probes.items()}
        self.record = replace(self.record, probes=probes)

    def find_missing(self, episodes: Iterable[int]) -> list[int]:
        """Return the episodes that still have to be encoded."""
        return [episode for episode in episodes if episode not in self._receipts]

    def count_frames(self, episodes: Iterable[int]) -> int:
        """Return the number of frames to encode in these episodes."""
        return sum(self.store.info.episodes[episode].length for episode in episodes) * len(self.cameras)

    def count_bytes_to_add(self) -> int:
        """Return by how much the folder will grow. This counts all shares, since they use the same disk."""
        growth = 0
        for episode in self.find_missing(range(len(self.store.info.episodes))):
            for file in self._describe_episode(episode):
                path = self.path / file.name
                replaced_bytes = path.stat().st_size if path.is_file() else 0
                growth += max(0, file.nbytes - replaced_bytes)
        return growth

    def describe_files(self, episode: int, camera: Camera) -> tuple[ArrayFile, ArrayFile]:
        """Return the names and shapes of one camera's features and of its patch scores."""
        return list_camera_files(self.record, episode, self.store.info.episodes[episode].length, camera.name)

    def begin(self, episodes: Sequence[int]) -> None:
        """Mark the folder unfinished, before these episodes are written."""
        for episode, receipt in self._receipts.items():
            if receipt.run == _UNKNOWN_RUN:  # The manifest is about to lose its list of files.
                self._workspace.write_receipt(str(episode), receipt)
        for episode in episodes:
            self._workspace.get_receipt_path(str(episode)).unlink(missing_ok=True)
        self._folder.mark_unfinished(self._make_manifest({}))

    def write_array(self, file: ArrayFile, batches: Iterable[NDArray[Any]]) -> Checksum:
        """Write a `.npy` file from batches of rows, and return its checksum."""
        digest = hashlib.sha256()
        temporary = self._workspace.make_temporary_path()
        with temporary.open("wb") as stream:
            for content in file.serialize(batches):
                stream.write(content)
                digest.update(content)
            checksum = Checksum(digest.hexdigest(), stream.tell())
        flush_to_disk(temporary)
        self._folder.move_in(temporary, file.name)
        return checksum

    def confirm(self, episode: int, files: dict[str, Checksum]) -> None:
        """Record that all arrays of an episode are written."""
        self._receipts[episode] = FeatureReceipt(
            inputs=self._digest_inputs(episode), run=self._run, files=files
        )
        self._workspace.write_receipt(str(episode), self._receipts[episode])

    def finish(self) -> None:
        """Write the card and the manifest, once all episodes are done, unless they are up to date."""
        arrays = {name: file for receipt in self._receipts.values() for name, file in receipt.files.items()}
        arrays = dict(sorted(arrays.items()))
        contents = self._make_documents(arrays)
        document_files = {name: Checksum.of_bytes(content) for name, content in contents.items()}
        manifest = self._make_manifest(arrays | document_files)
        leftovers = self._list_array_files() - set(arrays)
        if not leftovers and not self._folder.find_missing_files(manifest):
            return
        if self._folder.is_finished:
            self.begin([])
        self._folder.remove(leftovers)
        for name in sorted(contents, key=lambda name: name == CARD_FILE):  # The card is an entry point.
            self._folder.write(name, contents[name])
        self._folder.finish(manifest)

    def _make_manifest(self, files: dict[str, Checksum]) -> Manifest:
        return Manifest(
            kind=self._kind,
            options={
                ENCODER: self.record.as_dict(),
                READ_FROM: describe_frame_storage(self.store.folder.manifest),
            },
            dataset=_narrow_info(self.store.info, list(self.record.shapes)),
            files=files,
        )

    def _make_documents(self, arrays: dict[str, Checksum]) -> dict[str, bytes]:
        """Return the card and the Croissant file. They have the dataset's licence and citations."""
        self.store.folder.fetch_file(CARD_FILE)
        card = StoredCard.read(self.store.folder.path / CARD_FILE)
        description = FeatureTarget().describe(self._make_manifest(arrays))
        credits = (*card.cited_works, *description.info.credits)
        description = replace(description, info=description.info.model_copy(update={"credits": credits}))
        return render_local_documents(self._kind, description, arrays, Authorship(license=card.license))

    def _list_array_files(self) -> set[str]:
        """Return the arrays in the folder, and any half-copied file that a killed run left among them."""
        paths = [*self.path.glob(FILE_PATTERN), *self.path.glob(f"data/*/*/{INCOMING}")]
        return {path.relative_to(self.path).as_posix() for path in paths}

    def _describe_episode(self, episode: int) -> list[ArrayFile]:
        return [file for camera in self.cameras for file in self.describe_files(episode, camera)]

    def _find_conflicts(self, earlier: Folder) -> Iterator[Problem]:
        """Yield the reasons why the earlier features cannot be continued."""
        if changes := self._describe_changed_settings(earlier):
            named = "; ".join(changes[:_MAX_SETTINGS_NAMED])
            yield Problem(self.path, f"was made with other settings: {named}", advice=_REPLACE)
        elif change := read_encoder_record(earlier).describe_change(self.record):
            yield Problem(self.path, f"{_OTHER_ENCODER}: {change}", advice=_REPLACE)
        for path in self._folder.find_changed_files(DOCUMENTS):
            yield Problem(path, "was edited", advice="Save your changes elsewhere, then delete it.")

    def _describe_changed_settings(self, earlier: Folder) -> list[str]:
        old_record = read_encoder_record(earlier)
        old_source = earlier.manifest.options[READ_FROM]["kind"]
        old = {**old_record.settings, "cameras": list(old_record.shapes), "source": old_source}
        new = {**self.record.settings, "cameras": list(self.record.shapes), "source": self.store.folder.kind}
        # The same settings on frames of the same size must also give the same kind of result.
        if old == new and old_record.frame_shapes == self.record.frame_shapes:
            old = {"shape": old_record.shapes, "dtype": old_record.dtype}
            new = {"shape": self.record.shapes, "dtype": self.record.dtype}
        return [
            f"{name} was {old.get(name)} and is now {new[name]}" for name in new if old.get(name) != new[name]
        ]

    def _require_same_features(self, encoder: FrameEncoder, earlier: EncoderRecord) -> None:
        """Encode two frames of each earlier run again, and compare them with the stored features.

        The probes cannot vouch for every run: format 2 has none, and another share may have replaced them.
        """
        camera = self.cameras[0]
        rounding = max(self.record.rounding(camera.name), earlier.rounding(camera.name))
        episode_by_run = {receipt.run: episode for episode, receipt in self._receipts.items()}
        for episode in episode_by_run.values():
            length = self.store.info.episodes[episode].length
            steps = sorted({length // 2, length - 1})
            self.store.folder.fetch([episode])
            feature_file, _ = self.describe_files(episode, camera)
            stored = map_array(feature_file, self.path / feature_file.name)[steps]
            fresh = self.record.encode(encoder, camera.name, self.store.frames(episode, camera.name, steps))
            if change := EncoderProbe.summarize(stored).describe_change(
                EncoderProbe.summarize(fresh, rounding)
            ):
                cause = f"{_OTHER_ENCODER}: they differ by {change}"
                raise DataError(Problem(self.path, cause, f"episode {episode}", _REPLACE))

    def _digest_inputs(self, episode: int) -> str:
        frame_files = [self.store.target.name_frames_file(episode, camera.name) for camera in self.cameras]
        checksums = [self.store.folder.manifest.files[name].sha256 for name in frame_files]
        return digest_values(self._record_digest, checksums)

    def _find_intact_receipt(self, episode: int, *, trust_manifest: bool) -> FeatureReceipt | None:
        """Return a receipt if the episode's arrays are intact and from its current frames.

        A finished folder of unchanged frames needs no workspace, since its manifest lists the arrays.
        """
        inputs = self._digest_inputs(episode)
        names = [file.name for file in self._describe_episode(episode)]
        listed = self._folder.files
        if trust_manifest and all(name in listed for name in names):
            if not all(map(self._folder.has_intact, names)):
                return None
            return FeatureReceipt(
                inputs=inputs, run=_UNKNOWN_RUN, files={name: listed[name] for name in names}
            )

        receipt = self._workspace.read_receipt(str(episode), FeatureReceipt)
        if receipt is None or receipt.inputs != inputs:
            return None
        recorded_at_ns = self._workspace.get_receipt_path(str(episode)).stat().st_mtime_ns
        if all(is_intact(self.path / name, file, recorded_at_ns) for name, file in receipt.files.items()):
            return receipt
        return None


def _narrow_info(info: DatasetInfo, cameras: Sequence[str]) -> DatasetInfo:
    """Keep only these cameras. Drop the instructions too, since the features stay valid if they change."""
    return info.model_copy(
        update={
            "features": info.features.with_cameras(cameras).with_extras([]),
            "frames": {camera: digest for camera, digest in info.frames.items() if camera in cameras},
            "episodes": tuple(replace(episode, task="") for episode in info.episodes),
        }
    )
