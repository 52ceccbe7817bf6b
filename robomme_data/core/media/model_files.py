"""The files of a pretrained model, in a folder or on the Hub. Only JSON and safetensors are ever read."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from robomme_data.core.digests import digest_values
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import Checksum, get_state_folder, write_atomically
from robomme_data.core.hub import download_files, explain_hub_errors

WEIGHTS = "model.safetensors"

_CONFIG = "config.json"
_PREPROCESSOR = "preprocessor_config.json"
_PROCESSOR = "processor_config.json"
_WEIGHT_INDEX = f"{WEIGHTS}.index.json"  # A large model has this, and its weights are in several files.
_WEIGHT_FILE = re.compile(r"[\w.-]+\.safetensors")
# This matches `facebook/dinov2-small`, `hf-hub:timm/resnet18.a1_in1k@main` and `resnet18.a1_in1k`.
_MODEL_NAME = re.compile(r"(hf[-_]hub:|hf://)?(?P<name>(\w[\w.-]*/)?\w[\w.-]*)(@(?P<revision>.+))?", re.ASCII)
_IRRELEVANT_CONFIG_KEYS = ("_name_or_path", "transformers_version")  # These change no output of the model.


@dataclass(frozen=True)
class ModelFiles:
    """A model's folder.

    Attributes:
        folder: A folder of the user's, or one commit in the Hub's cache.
        repository: The Hub id, or None for a folder of the user's.
    """

    folder: Path
    repository: str | None = None

    @classmethod
    def find(cls, model: str | os.PathLike[str]) -> "ModelFiles":
        """Return the files of a folder, a Hub id or a timm name. The last two may end in `@revision`."""
        path = Path(model).expanduser()
        if path.is_dir():
            return cls(path.absolute())
        match = _MODEL_NAME.fullmatch(model) if isinstance(model, str) else None
        if match is None or path.exists():
            advice = f"Name a model on the Hub, or a folder with {_CONFIG} and {WEIGHTS}."
            raise DataError(Problem(path, "is not a folder", advice=advice))
        name = match["name"]
        return _download_model(name if "/" in name else _find_timm_repository(name), match["revision"])

    @classmethod
    def find_remembered(cls, digest: str) -> "ModelFiles | None":
        """Return the folder that this user last gave for the model with this digest, if it still exists."""
        try:
            folder = Path(os.fsdecode(_get_note_path(digest).read_bytes()))
            return cls(folder) if folder.is_dir() else None
        except OSError:
            return None

    def remember(self) -> None:
        """Note a local model's path in the user's state folder, because a feature folder holds no paths."""
        if self.repository is None:
            with suppress(OSError):
                write_atomically(_get_note_path(self.digest), os.fsencode(self.folder))

    def make_error(self, cause: str, advice: str = "") -> DataError:
        """Return an error that names this model."""
        return DataError(Problem(Path(self.repository or self.folder), cause, advice=advice))

    @property
    def revision(self) -> str | None:
        """The commit of a model on the Hub, after which the cache names its folder."""
        return self.folder.name if self.repository else None

    @property
    def is_timm(self) -> bool:
        """Whether timm saved the model. Otherwise transformers did."""
        return "architecture" in self.config

    @cached_property
    def config(self) -> dict[str, Any]:
        """The content of `config.json`."""
        config = self._read_json(_CONFIG)
        if not config:
            advice = "Save the model with `save_pretrained`, or with timm's `save_for_hf`."
            raise self.make_error(f"has no {_CONFIG}", advice)
        return config

    @cached_property
    def preprocessor(self) -> dict[str, Any]:
        """The settings of a transformers model's image processor. They are empty if none was saved."""
        return self._read_json(_PREPROCESSOR) or self._read_json(_PROCESSOR).get("image_processor", {})

    def list_weight_files(self) -> list[str]:
        """Return the names of the weight files. Raise `DataError` unless they are safetensors."""
        if (self.folder / WEIGHTS).is_file():
            return [WEIGHTS]
        file_of_weight = self._read_json(_WEIGHT_INDEX).get("weight_map", {})
        names = sorted({str(name) for name in file_of_weight.values()})
        if not names or not all(_WEIGHT_FILE.fullmatch(name) for name in names):
            advice = "Other weight files are pickles, which can run code. Convert them, or pass a callable."
            raise self.make_error(f"has no {WEIGHTS}", advice)
        return names

    @cached_property
    def digest(self) -> str:
        """A digest of the configuration and the weights. It does not depend on where they are."""
        config = {key: value for key, value in self.config.items() if key not in _IRRELEVANT_CONFIG_KEYS}
        checksums = [Checksum.of_file(self.folder / name).sha256 for name in self.list_weight_files()]
        return digest_values(config, checksums)[:32]

    def _read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / name).read_bytes()))
        except FileNotFoundError:
            return {}
        except (TypeError, ValueError) as error:
            raise DataError(Problem(self.folder / name, f"damaged JSON ({error})")) from error


def _get_note_path(digest: str) -> Path:
    # The digest may come from a user's JSON, so it is hashed again to make it a safe file name.
    return get_state_folder() / "models" / digest_values(digest)[:32]


def _find_timm_repository(name: str) -> str:
    import timm

    with suppress(RuntimeError):  # timm raises this for an unknown tag.
        config = timm.models.get_pretrained_cfg(name)
        if config and config.hf_hub_id:
            return str(config.hf_hub_id)
    advice = "A model on the Hub is named user/name, as in facebook/dinov2-small."
    raise DataError(Problem(Path(name), "is neither a folder nor a pretrained model of timm", advice=advice))


def _download_model(repository: str, revision: str | None) -> ModelFiles:
    """Download the safe files of one commit. A library then finds no pickle that it could load instead."""
    with explain_hub_errors(repository, "is not a local folder, and the Hub did not deliver it", revision):
        (config_path,) = download_files(repository, [_CONFIG], revision, repo_type="model")
        files = ModelFiles(config_path.parent, repository)
        _download_either(repository, [WEIGHTS, _WEIGHT_INDEX], files.revision)
        download_files(repository, files.list_weight_files(), files.revision, repo_type="model")
        if not files.is_timm:  # timm keeps its preprocessing in `config.json`.
            _download_either(repository, [_PREPROCESSOR, _PROCESSOR], files.revision)
    return files


def _download_either(repository: str, names: list[str], commit: str | None) -> None:
    """Download the first of `names` that the repository has. It is no error if it has none of them."""
    from huggingface_hub import errors

    outage = None
    for name in names:
        try:
            download_files(repository, [name], commit, repo_type="model")
            return
        except errors.LocalEntryNotFoundError as error:
            outage = error  # The Hub did not answer, but the next name may be in the cache.
        except errors.EntryNotFoundError:
            continue
    if outage:
        raise outage
