"""A pretrained model's files, from a folder or the Hub: configuration and safetensors, and nothing else."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from robomme_data.core.digests import digest_of
from robomme_data.core.errors import DataError, Problem
from robomme_data.core.files import Checksum, state_folder, write_atomically

WEIGHTS = "model.safetensors"

_CONFIG, _PREPROCESSOR, _PROCESSOR = "config.json", "preprocessor_config.json", "processor_config.json"
_INDEX = f"{WEIGHTS}.index.json"
_HUB_ID = re.compile(r"(hf[-_]hub:|hf://)?(?P<repo>(\w[\w.-]*/)?\w[\w.-]*)(@(?P<revision>.+))?", re.ASCII)
_SAVED_WITH = ("_name_or_path", "transformers_version")  # keys of a configuration that change no result


@dataclass(frozen=True)
class ModelFiles:
    folder: Path
    repository: str | None = None  # None for a folder of the user's

    @classmethod
    def find(cls, model: str | os.PathLike[str]) -> "ModelFiles":
        """A folder; else `user/name` or one of timm's names, each perhaps with `@revision`."""
        if (folder := Path(model).expanduser()).is_dir():
            return cls(folder.absolute())
        match = _HUB_ID.fullmatch(model) if isinstance(model, str) and not folder.exists() else None
        if match is None:
            advice = f"Name a model on the Hub, or a folder with {_CONFIG} and {WEIGHTS}."
            raise DataError(Problem(folder, "is no folder", advice=advice))
        repository = match["repo"] if "/" in match["repo"] else _timm_repository(match["repo"])
        return cls(_download(repository, match["revision"]), repository)

    @classmethod
    def remembered(cls, digest: str) -> "ModelFiles | None":
        """The folder that this user last gave for these weights."""
        with suppress(OSError):
            folder = Path(os.fsdecode(_note_of(digest).read_bytes()))
            return cls(folder) if folder.is_dir() else None
        return None

    def remember(self) -> None:
        """A record may hold no path, so the folder is noted among the user's own files."""
        if self.repository is None:
            with suppress(OSError):
                write_atomically(_note_of(self.digest), os.fsencode(self.folder))

    @property
    def revision(self) -> str | None:
        return self.folder.name if self.repository else None  # the cache names a folder by its commit

    def problem(self, cause: str, advice: str = "") -> DataError:
        return DataError(Problem(Path(self.repository or self.folder), cause, advice=advice))

    @cached_property
    def config(self) -> dict[str, Any]:
        if not (config := self._json(_CONFIG)):
            raise self.problem(
                f"has no {_CONFIG}", "Save it with `save_pretrained`, or timm's `save_for_hf`."
            )
        return config

    @cached_property
    def preprocessor(self) -> dict[str, Any]:
        return self._json(_PREPROCESSOR) or self._json(_PROCESSOR).get("image_processor", {})

    @cached_property
    def weights(self) -> list[str]:
        """The names of the files."""
        if (self.folder / WEIGHTS).is_file():
            return [WEIGHTS]
        names = sorted(map(str, set(self._json(_INDEX).get("weight_map", {}).values())))
        if not names or not all(re.fullmatch(r"[\w.-]+\.safetensors", name) for name in names):
            advice = "Other weight files are pickles, which can run code. Convert them, or pass a callable."
            raise self.problem(f"has no {WEIGHTS}", advice)
        return names

    @cached_property
    def digest(self) -> str:
        """Of the configuration and the weights, wherever they lie."""
        config = {key: value for key, value in self.config.items() if key not in _SAVED_WITH}
        return digest_of(config, [Checksum.of_file(self.folder / name).sha256 for name in self.weights])[:32]

    def _json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / name).read_bytes()))
        except FileNotFoundError:
            return {}
        except (TypeError, ValueError) as error:
            raise DataError(Problem(self.folder / name, f"damaged JSON ({error})")) from error


def _note_of(digest: str) -> Path:
    return state_folder() / "models" / digest_of(digest)[:32]


def _timm_repository(name: str) -> str:
    import timm

    with suppress(RuntimeError):  # an unknown tag
        if (config := timm.models.get_pretrained_cfg(name)) and config.hf_hub_id:
            return str(config.hf_hub_id)
    advice = "A model on the Hub is spelled user/name, as in facebook/dinov2-small."
    raise DataError(Problem(Path(name), "is no folder, and no pretrained model of timm", advice=advice))


def _download(repository: str, revision: str | None) -> Path:
    """All of one commit. The libraries then read that folder, and so cannot fall back on a pickle."""
    from huggingface_hub import errors, hf_hub_download

    def fetch_first(*names: str) -> None:
        for name in names:
            try:
                hf_hub_download(repository, name, revision=folder.name)
                return
            except errors.EntryNotFoundError as error:
                if isinstance(error, errors.LocalEntryNotFoundError):  # the Hub was not reached
                    unreached.append(error)

    unreached: list[Exception] = []
    try:
        folder = Path(hf_hub_download(repository, _CONFIG, revision=revision)).parent
        files = ModelFiles(folder, repository)
        fetch_first(WEIGHTS, _INDEX)
        if unreached and not any((folder / name).exists() for name in (WEIGHTS, _INDEX)):
            raise unreached[0]
        for name in files.weights:
            hf_hub_download(repository, name, revision=folder.name)
        if "architecture" not in files.config:  # timm's holds its preprocessing
            fetch_first(_PREPROCESSOR, _PROCESSOR)
    except DataError:
        raise
    except Exception as error:  # each release of the client has another HTTP library, with its own errors
        cause = f"is no folder, and the Hub did not deliver it ({' '.join(str(error).split())})"
        advice = "Check the name. A private or gated model needs `hf auth login`."
        raise DataError(Problem(Path(repository), cause, advice=advice)) from error
    return folder
