"""Run LeRobot's training loop with a config that adds `--history`, `--windows` and `--cache`.

Nothing in LeRobot is patched. The config loads the windows when LeRobot validates it, and then points
`dataset.root` at a folder through which `reader.py` serves them.
"""

import inspect
import json
import logging
import sys
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from lerobot.configs import parser
from lerobot.configs.train import TrainPipelineConfig
from lerobot.datasets.factory import resolve_delta_timestamps
from lerobot.scripts.lerobot_train import train
from lerobot.utils.constants import PRETRAINED_MODEL_DIR
from lerobot.utils.import_utils import register_third_party_plugins

from robomme_data.core import columns
from robomme_data.core.errors import UsageError, make_choice_error
from robomme_data.history.buffer_json import remove_serving_keys
from robomme_data.history.sampler import Sampler
from robomme_data.history.spelling import parse_sampler
from robomme_data.loading.windows import Windows, load_windows
from robomme_data.training.lerobot.inputs import INPUTS_FILE, PolicyRequest, name_buffer_file
from robomme_data.training.lerobot.reader import register_rows
from robomme_data.training.lerobot.rows import LeRobotRows

_logger = logging.getLogger("robomme_data")

# `--windows` refuses these options of `load_windows`, each with this reason or advice.
_REFUSED_WINDOW_OPTIONS = {
    "source": "pass --dataset.root or --dataset.repo_id",
    "history": "pass --history",
    "episodes": "pass --dataset.episodes",
    "revision": "pass --dataset.revision",
    "action_horizon": "the policy sets it",
    "transform": "pass --dataset.image_transforms",
    "labels": "LeRobot drops those keys before the policy sees them",
    "future": "LeRobot drops those keys before the policy sees them",
    "past_actions": "LeRobot drops that key before the policy sees it",
    "features": "LeRobot's policies take pixels",
    "index_only": "LeRobot's policies take pixels",
    "decode": "LeRobot's policies take pixels",
}
# These are LeRobot's switches for uploads. Each has the other flags by which a user asks for that upload.
_UPLOAD_SWITCHES = {
    "policy.push_to_hub": ("policy.repo_id",),
    "trackio.push_to_hub": ("trackio.space_id",),
    "save_checkpoint_to_hub": (),
}


@dataclass
class HistoryConfig(TrainPipelineConfig):  # type: ignore[misc]
    """LeRobot's training config, with a sampler and the options of `load_windows`."""

    # The sampler, such as "FrameSamp(8)", or its JSON. The default picks the steps that the policy asks for.
    history: Any = None
    # Further options of load_windows, such as '{"image_size": 224, "cameras": ["front"]}'.
    windows: dict[str, Any] = field(default_factory=dict)
    # Decode each frame once, into a cache on a local disk. $ROBOMME_DATA_CACHE chooses its folder.
    cache: bool = True

    def __post_init__(self) -> None:
        # Closing this stack removes the temporary folder that `validate` makes.
        self.resources = ExitStack()
        self._users_root = self.dataset.root
        self._checkpoint_files: dict[str, str] = {}

    def validate(self) -> None:
        """Check the flags, load the windows, and point LeRobot at them.

        LeRobot's loop calls this first, in each process. The policy's config is not known any earlier.
        """
        super().validate()
        if self.resume:  # A checkpoint may store this option, which `load_windows` no longer has.
            self.windows.pop("scaled_decode", None)
        self._refuse_unsupported_flags()
        self._refuse_unsupported_window_options()
        self._warn_of_skipped_uploads()
        rows = self._load_rows()
        if self.dataset.eval_split:
            self._refuse_copies(rows)
        buffer_files = {name_buffer_file(name): buffer.to_json() for name, buffer in rows.buffers.items()}
        if self.resume:
            _require_same_buffers(self.checkpoint_path / PRETRAINED_MODEL_DIR, buffer_files)
        if self.cache:  # This comes after every check, since it may take minutes.
            rows.windows = rows.windows.cached()
        self._checkpoint_files = buffer_files | {INPUTS_FILE: json.dumps(asdict(rows.inputs))}
        self.dataset.root = str(self.resources.enter_context(register_rows(rows)))

    def to_dict(self) -> dict[str, Any]:
        """Return the config as it is saved, with the user's `dataset.root` instead of the temporary one."""
        content: dict[str, Any] = super().to_dict()
        content["dataset"]["root"] = self._users_root
        return content

    def save_pretrained(self, save_directory: str | Path, **options: Any) -> Any:
        """Save the config, with the files that serving needs. LeRobot calls this for every checkpoint."""
        folder = Path(save_directory)
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in self._checkpoint_files.items():
            (folder / name).write_text(content, encoding="utf-8")
        return super().save_pretrained(folder, **options)

    def _refuse_unsupported_flags(self) -> None:
        if self.policy is None:
            raise UsageError("this command trains policies, not reward models")
        if self.dataset.streaming:
            raise UsageError("leave out --dataset.streaming: windows are read in any order")
        if self.dataset.subfolder:
            raise UsageError("leave out --dataset.subfolder, and name the folder in --dataset.root")
        if self.sample_weighting:
            raise UsageError("leave out --sample_weighting: its scores belong to other rows than the windows")
        if self.env and self.env_eval_freq > 0:
            raise UsageError(
                "LeRobot's rollouts would give the policy another history. Pass --env_eval_freq=0"
            )
        if getattr(self.policy, "use_relative_actions", False):
            raise UsageError(
                "--policy.use_relative_actions would get the statistics of absolute actions. "
                """Turn it off, and pass --windows='{"relative_actions": true}'"""
            )

    def _refuse_unsupported_window_options(self) -> None:
        supported = inspect.signature(load_windows).parameters.keys() - _REFUSED_WINDOW_OPTIONS.keys()
        for name in self.windows:
            if name in _REFUSED_WINDOW_OPTIONS:
                raise UsageError(f"--windows cannot take {name}: {_REFUSED_WINDOW_OPTIONS[name]}")
            if name not in supported:
                raise make_choice_error("option of --windows", name, sorted(supported))

    def _warn_of_skipped_uploads(self) -> None:
        """Warn if a config file names a repository, but no flag asks for an upload to it."""
        message = "Nothing is uploaded to %s. To upload, pass --%s.push_to_hub=true."
        if self.policy.repo_id and not self.policy.push_to_hub:
            _logger.warning(message, self.policy.repo_id, "policy")
        if self.trackio.space_id and not self.trackio.push_to_hub:
            _logger.warning(message, self.trackio.space_id, "trackio")

    def _refuse_copies(self, rows: LeRobotRows) -> None:
        """Refuse copies of an episode, since LeRobot holds out the last episodes whatever they contain."""
        copies = rows.find_copies()
        if not copies:
            return
        already_excluded = self.dataset.exclude_episodes or ()
        to_exclude = ",".join(map(str, sorted({*copies, *already_excluded})))
        raise UsageError(
            "some episodes are copies of others, so --dataset.eval_split could hold out an episode that is "
            f"also trained on. Pass --dataset.exclude_episodes=[{to_exclude}]"
        )

    def _load_rows(self) -> LeRobotRows:
        dataset = self.dataset
        source = dataset.root or dataset.repo_id.split(",")
        options = {"revision": dataset.revision, **self.windows}

        # Every load goes through this one line, so that Python shows each warning only once.
        def load(history: Sampler | None, **overrides: Any) -> Windows:
            return load_windows(source, history, **(options | overrides))

        if dataset.episodes is not None or dataset.exclude_episodes:
            chosen = load(None).episodes if dataset.episodes is None else dataset.episodes
            options["episodes"] = sorted(set(chosen) - set(dataset.exclude_episodes or ()))
        # The mode is an enum of LeRobot's, or a plain text.
        mode = self.policy.normalization_mapping.get("STATE", "IDENTITY")
        return LeRobotRows(load, self._parse_history(), self._make_request, getattr(mode, "value", mode))

    def _parse_history(self) -> Sampler | None:
        if self.history is None:
            return None
        # LeRobot's parser has already turned a sampler's JSON into a dict.
        text = self.history if isinstance(self.history, str) else json.dumps(self.history)
        history = parse_sampler(text)
        if history.oracle:
            raise UsageError(
                f"a LeRobot policy cannot take {history!r}: it needs labels, or a policy that marks subtasks"
            )
        if history.needs_pixels:
            raise UsageError(f"a LeRobot policy cannot take {history!r}: it gives patches, not frames")
        return history

    def _make_request(self, keys: Collection[str]) -> PolicyRequest:
        """Return the steps that the policy asks for, of a dataset with these keys."""
        # LeRobot answers in seconds. At one step a second, those are also the steps.
        metadata = SimpleNamespace(features=keys, fps=1)
        seconds_by_key = resolve_delta_timestamps(self.policy, metadata, self.rename_map) or {}
        if columns.ACTION not in seconds_by_key:
            raise UsageError(f"the policy {self.policy.type} asks for no chunk of actions")
        offsets = {key: list(map(round, seconds)) for key, seconds in seconds_by_key.items()}
        request = PolicyRequest(self.policy.type, offsets)

        starts_in_the_past = min(request.action_offsets) < 0
        for name in ("relative_actions", "action_fps"):  # Both count from the current step.
            if starts_in_the_past and self.windows.get(name):
                raise UsageError(
                    f"--windows cannot take {name}: the chunk of the policy {request.policy} starts before "
                    "the current step"
                )
        return request


def _require_same_buffers(checkpoint: Path, buffer_files: dict[str, str]) -> None:
    """Raise `UsageError` unless the checkpoint has exactly these buffers, which describe data and history."""
    saved = {path.name: _parse_inputs(path.read_bytes()) for path in checkpoint.glob("history_buffer*.json")}
    current = {name: _parse_inputs(text) for name, text in buffer_files.items()}
    if saved != current:
        raise UsageError(
            f"{checkpoint} was trained on other data or with another history, so it cannot be resumed. "
            "To start a new run from its weights, pass it as --policy.path"
        )


def _parse_inputs(buffer_json: str | bytes) -> dict[str, Any]:
    """Return what a buffer's JSON says about the policy's inputs."""
    return remove_serving_keys(json.loads(buffer_json))


@parser.wrap()  # type: ignore[untyped-decorator]
def train_on_windows(config: HistoryConfig) -> None:
    """Run LeRobot's training loop. Without an argument, the config is parsed from `sys.argv`."""
    if config.job.is_remote:
        raise UsageError("leave out --job.target: the job would run plain lerobot-train")
    # The decorator of LeRobot's `train` would parse the flags again, into a config without our two fields.
    training_loop = inspect.unwrap(train)
    with config.resources:
        training_loop(config)


def _list_flags_against_uploads() -> list[str]:
    """Return a flag that turns off each upload that the command line does not ask for.

    LeRobot uploads by default, and also inherits uploads from the config of a checkpoint. A flag beats both.
    """
    flags = []
    for switch, other_flags in _UPLOAD_SWITCHES.items():
        is_mentioned = any(parser.parse_arg(flag) is not None for flag in (switch, *other_flags))
        if not is_mentioned:
            flags.append(f"--{switch}=false")
    return flags


def train_from_command_line() -> None:
    """Train with the flags in `sys.argv`, and upload only what those flags ask for."""
    # LeRobot reads `sys.argv` several times, so the flags cannot be passed in any other way.
    sys.argv += _list_flags_against_uploads()
    register_third_party_plugins()
    train_on_windows()
