"""One feature folder while it is written: what it holds already, and putting the rest in place.

Arrays go straight into the folder, whose manifest says "unfinished" until all are there. A receipt under
`out/.robomme/` says which frames an episode's arrays came from, so that a later run can keep them.
"""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from robomme_data.core.digests import digest_of
from robomme_data.core.episode import Camera
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import INCOMING, Checksum, flush_to_disk, move_atomically, write_atomically
from robomme_data.core.locks import Lock
from robomme_data.core.media.encoders import Encoder, EncoderRecord
from robomme_data.core.media.probes import Probe
from robomme_data.pipeline.conversion.workspace import Workspace
from robomme_data.pipeline.embedding.batches import decoded, write_array
from robomme_data.storage import kinds
from robomme_data.storage.cards.authorship import Authorship, StoredCard
from robomme_data.storage.cards.card import documents, unfinished_card
from robomme_data.storage.dataset import READ_FROM, Folder, frame_storage
from robomme_data.storage.formats.features import (
    ENCODER,
    FILE_PATTERN,
    ArrayFile,
    FeatureFolder,
    episode_files,
    record_of,
)
from robomme_data.storage.formats.target import Store
from robomme_data.storage.manifest import CARD_FILE, DOCUMENTS, MANIFEST_FILE, DatasetInfo, Manifest, Record

_OTHER_ENCODER = "holds other features than this encoder gives"
_REPLACE = "Choose another --name, or pass --overwrite to replace it."


class Receipt(Record):
    inputs: str  # digest of the encoder's record and of the files that hold the frames
    run: str  # one run has one encoder
    files: dict[str, Checksum]


class FeatureWriter:
    """Use it while its workspace is claimed."""

    def __init__(self, store: Store, workspace: Workspace, name: str, record: EncoderRecord) -> None:
        self.store, self.record, self.path = store, record, workspace.out / workspace.name
        self.cameras = store.info.features.with_cameras(record.shapes).cameras
        self._workspace, self._run = workspace, uuid.uuid4().hex
        self._kind = kinds.features(name)
        # Without the probes, whose last digits change with the device.
        self._record_digest = digest_of(replace(record, probes={}).as_dict())
        self._receipts: dict[int, Receipt] = {}

    @property
    def _manifest(self) -> Manifest:
        return Manifest(
            kind=self._kind,
            options={ENCODER: self.record.as_dict(), READ_FROM: frame_storage(self.store.folder.manifest)},
            dataset=_without_texts(self.store.info, list(self.record.shapes)),
            files={},
        )

    def files(self, episode: int, camera: Camera) -> tuple[ArrayFile, ArrayFile]:
        return episode_files(self.record, episode, self.store.info.episodes[episode].length, camera.name)

    def take_stock(self, encoder: Encoder, *, overwrite: bool) -> None:
        """Find the episodes that can stay, and refuse to replace anything else unasked. Changes nothing."""
        earlier = Folder.at(self.path)
        if earlier is None or (earlier.kind, earlier.info.name) != (self._kind, self.store.info.name):
            if os.path.lexists(self.path) and not (self.path.is_dir() and not any(self.path.iterdir())):
                cause = "exists, and robomme-data did not write it for this dataset"
                raise DataError(Problem(self.path, cause, advice="Choose another --name."))
        elif not overwrite:
            if problems := list(self._conflicts(earlier)):
                raise DataError(*problems)
            listed = {} if earlier.mismatch(self.store.folder) else earlier.manifest.files
            found = (self._intact_receipt(each, listed) for each in range(len(self.store.info.episodes)))
            self._receipts = {episode: receipt for episode, receipt in enumerate(found) if receipt}
            self._require_same_features(encoder, record_of(earlier))
            self._keep_probes(record_of(earlier))

    def lacking(self, episodes: Iterable[int]) -> list[int]:
        return [episode for episode in episodes if episode not in self._receipts]

    def bytes_to_add(self) -> int:
        """For all shards, since they share the disk. A file that is there gives way to its successor."""
        lacking = self.lacking(range(len(self.store.info.episodes)))
        files = (file for each in lacking for camera in self.cameras for file in self.files(each, camera))
        return sum(max(0, file.nbytes - _size(self.path / file.name)) for file in files)

    def begin(self, episodes: Sequence[int]) -> None:
        """Before these episodes are written: mark the folder unfinished, which stops all its readers."""
        unfinished = self._manifest.model_copy(update={"finished": False})
        marks = {MANIFEST_FILE: unfinished.to_bytes(), CARD_FILE: unfinished_card("embed")}
        for episode, receipt in self._receipts.items():
            if not receipt.run:  # it came from the manifest, which is about to go
                self._write_receipt(episode, receipt)
        for episode in episodes:
            self._receipt_path(episode).unlink(missing_ok=True)
        with Lock(self._workspace.root / "begin.lock"):
            place = self.path if self.path.exists() else self._workspace.temporary()
            for name, content in marks.items():
                write_atomically(place / name, content, self._workspace.scratch)
            if place != self.path:  # built aside, so that it never exists without its marks
                place.replace(self.path)

    def write(self, file: ArrayFile, parts: Iterable[NDArray[Any]]) -> dict[str, Checksum]:
        temporary, path = self._workspace.temporary(), self.path / file.name
        checksum = write_array(temporary, file, parts)
        flush_to_disk(temporary)  # before a receipt vouches for it
        path.parent.mkdir(parents=True, exist_ok=True)
        move_atomically(temporary, path)
        return {file.name: checksum}

    def confirm(self, episode: int, files: dict[str, Checksum]) -> None:
        self._receipts[episode] = Receipt(inputs=self._inputs(episode), run=self._run, files=files)
        self._write_receipt(episode, self._receipts[episode])

    def finish(self) -> None:
        """Once every episode is there. A folder that is as it should be is not touched."""
        target, frames = FeatureFolder(), self.store.folder
        arrays = {name: file for receipt in self._receipts.values() for name, file in receipt.files.items()}
        files = dict(sorted(arrays.items()))
        listed = self._manifest.model_copy(update={"files": files})
        frames.fetch_file(CARD_FILE)
        authorship = Authorship(license=StoredCard.at(frames.path / CARD_FILE).license)
        written = documents(listed.kind, target.describe(listed), files, authorship)
        files = files | {name: Checksum.of_bytes(content) for name, content in written.items()}
        written[MANIFEST_FILE] = listed.model_copy(update={"files": files}).to_bytes()
        for path in (*self.path.glob(FILE_PATTERN), *self.path.glob(f"data/*/*/{INCOMING}")):
            if path.relative_to(self.path).as_posix() not in files:
                path.unlink()
                with suppress(OSError):
                    os.removedirs(path.parent)  # as far as they are empty
        for name, content in written.items():
            if not ((self.path / name).is_file() and (self.path / name).read_bytes() == content):
                write_atomically(self.path / name, content, self._workspace.scratch)

    def _conflicts(self, earlier: Folder) -> Iterator[Problem]:
        record, options = record_of(earlier), earlier.manifest.options
        then = {**record.settings, "cameras": list(record.shapes), "source": options[READ_FROM]["kind"]}
        now = {**self.record.settings, "cameras": list(self.record.shapes), "source": self.store.folder.kind}
        if record.frame_shapes == self.record.frame_shapes and then == now:
            then, now = ({"shape": each.shapes, "dtype": each.dtype} for each in (record, self.record))
        if changed := [name for name in now if then.get(name) != now[name]]:
            shown = "; ".join(f"{name} was {then.get(name)} and is now {now[name]}" for name in changed[:2])
            yield Problem(self.path, f"was made with other settings: {shown}", advice=_REPLACE)
        elif change := record.describe_change(self.record):
            yield Problem(self.path, f"{_OTHER_ENCODER}: {change}", advice=_REPLACE)
        for name in DOCUMENTS if earlier.manifest.finished else ():
            path = self.path / name
            if _size(path) and Checksum.of_file(path) != earlier.manifest.files.get(name):
                yield Problem(path, "was edited", advice="Save your changes elsewhere, then delete it.")

    def _keep_probes(self, earlier: EncoderRecord) -> None:
        """Keep the first run's probes, so that a rerun changes no byte and small changes cannot add up."""
        probes = {size: earlier.probes.get(size, probe) for size, probe in self.record.probes.items()}
        self.record = replace(self.record, probes=probes)

    def _require_same_features(self, encoder: Encoder, earlier: EncoderRecord) -> None:
        """Encode two stored frames of each earlier run again.

        The probes cannot vouch for every run: format 2 has none, and a shard may have overwritten them.
        """
        camera = self.cameras[0]
        rounding = max(self.record.rounding(camera.name), earlier.rounding(camera.name))
        for episode in {receipt.run: episode for episode, receipt in self._receipts.items()}.values():
            file = self.files(episode, camera)[0]
            steps = sorted({file.shape[0] // 2, file.shape[0] - 1})
            self.store.folder.fetch([episode])
            then = file.mapped(self.path / file.name)[steps]
            now = self.record.encode(encoder, camera.name, decoded(self.store, episode, camera, steps))
            if change := Probe.summarize(then).describe_change(Probe.summarize(now, rounding)):
                cause = f"{_OTHER_ENCODER}: they differ by {change}"
                raise DataError(Problem(self.path, cause, f"episode {episode}", _REPLACE))

    def _inputs(self, episode: int) -> str:
        names = (self.store.target.frames_name(episode, camera.name) for camera in self.cameras)
        return digest_of(
            self._record_digest, [self.store.folder.manifest.files[name].sha256 for name in names]
        )

    def _intact_receipt(self, episode: int, listed: Mapping[str, Checksum]) -> Receipt | None:
        """`listed` has the files of a finished folder whose frames are as they were. It needs no receipts."""
        inputs, evidence = self._inputs(episode), self._receipt_path(episode)
        names = [file.name for camera in self.cameras for file in self.files(episode, camera)]
        if all(name in listed for name in names):
            receipt = Receipt(inputs=inputs, run="", files={name: listed[name] for name in names})
            evidence = self.path / MANIFEST_FILE
        else:
            try:
                receipt = Receipt.model_validate_json(evidence.read_bytes())
            except (OSError, ValueError):
                return None
        written_at = evidence.stat().st_mtime_ns
        is_intact = receipt.inputs == inputs and all(
            _size(path := self.path / name) == file.size
            and (path.stat().st_mtime_ns < written_at or Checksum.of_file(path) == file)
            for name, file in receipt.files.items()
        )
        return receipt if is_intact else None

    def _receipt_path(self, episode: int) -> Path:
        return self._workspace.root / "receipts" / f"{episode}.json"

    def _write_receipt(self, episode: int, receipt: Receipt) -> None:
        write_atomically(
            self._receipt_path(episode), receipt.model_dump_json().encode(), self._workspace.scratch
        )


def _without_texts(info: DatasetInfo, cameras: Sequence[str]) -> DatasetInfo:
    """Features outlive a change of the instructions, so they must not keep the old ones."""
    return info.model_copy(
        update={
            "features": info.features.with_cameras(cameras).with_extras([]),
            "frames": {camera: digest for camera, digest in info.frames.items() if camera in cameras},
            "episodes": tuple(replace(episode, task="") for episode in info.episodes),
        }
    )


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0
