"""LeRobot's own training loop, with a config that adds `--history` and `--windows`. Nothing is patched."""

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
from robomme_data.core.errors import UsageError, unknown_choice
from robomme_data.history.sampler import Sampler
from robomme_data.history.spelling import parse_sampler
from robomme_data.loading.windows import Windows, load_windows
from robomme_data.training.lerobot.inputs import INPUTS_FILE, Request, buffer_file
from robomme_data.training.lerobot.reader import offered
from robomme_data.training.lerobot.rows import Rows

_NOT_PASSED = {  # options of `load_windows`, and why
    "source": "pass --dataset.root or --dataset.repo_id",
    "history": "pass --history",
    "episodes": "pass --dataset.episodes",
    "revision": "pass --dataset.revision",
    "action_horizon": "the policy sets it",
    "transform": "pass --dataset.image_transforms",
    **dict.fromkeys(("labels", "past_actions"), "LeRobot drops those keys before the policy sees them"),
    **dict.fromkeys(("features", "index_only", "decode"), "LeRobot's policies take pixels"),
}
# LeRobot's switches that upload, each with the further flags that ask for that upload.
_UPLOADS = {
    "policy.push_to_hub": ("policy.repo_id",),
    "trackio.push_to_hub": ("trackio.space_id",),
    "save_checkpoint_to_hub": (),
}


@dataclass
class HistoryConfig(TrainPipelineConfig):  # type: ignore[misc]
    # The sampler, such as "FrameSamp(8)", or its JSON. The default picks the steps that the policy asks for.
    history: Any = None
    # Further options of load_windows, such as '{"image_size": 224, "cameras": ["front"]}'.
    windows: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.resources = ExitStack()
        self._given_root = self.dataset.root

    def validate(self) -> None:
        """The loop calls this first, in each process. Only now is the policy's config known."""
        super().validate()
        self._refuse_flags()
        self._tell_of_skipped_uploads()
        rows = self._rows()
        if self.dataset.eval_split:
            self._refuse_copies(rows)
        buffers = {buffer_file(name): buffer.to_json() for name, buffer in rows.buffers.items()}
        if self.resume:
            _require_same(self.checkpoint_path / PRETRAINED_MODEL_DIR, buffers)
        self._files = buffers | {INPUTS_FILE: json.dumps(asdict(rows.inputs))}
        self.dataset.root = str(self.resources.enter_context(offered(rows)))

    def to_dict(self) -> dict[str, Any]:
        content: dict[str, Any] = super().to_dict()
        content["dataset"]["root"] = self._given_root
        return content

    def _save_pretrained(self, save_directory: Path) -> None:
        """Called for each checkpoint, and for the model that is pushed to the Hub."""
        super()._save_pretrained(save_directory)
        for name, content in self._files.items():
            (save_directory / name).write_text(content, encoding="utf-8")

    def _refuse_flags(self) -> None:
        for is_set, message in (
            (self.policy is None, "this command trains policies, not reward models"),
            (self.dataset.streaming, "leave out --dataset.streaming: windows are read in any order"),
            (self.dataset.subfolder, "leave out --dataset.subfolder, and name the folder in --dataset.root"),
            (self.sample_weighting, "leave out --sample_weighting: its scores belong to LeRobot's rows"),
            (
                self.env and self.env_eval_freq > 0,
                "LeRobot's rollouts would give the policy another history. Pass --env_eval_freq=0",
            ),
            (
                getattr(self.policy, "use_relative_actions", False),
                "--policy.use_relative_actions would get the statistics of absolute actions. "
                """Turn it off, and pass --windows='{"relative_actions": true}'""",
            ),
        ):
            if is_set:
                raise UsageError(message)
        known = inspect.signature(load_windows).parameters
        for name in self.windows:
            if name in _NOT_PASSED:
                raise UsageError(f"--windows cannot take {name}: {_NOT_PASSED[name]}")
            if name not in known:
                raise unknown_choice("option of --windows", name, sorted(known.keys() - _NOT_PASSED.keys()))

    def _tell_of_skipped_uploads(self) -> None:
        """A config file may name a repository. Only a flag sends anything to it."""
        for part, place in (("policy", self.policy.repo_id), ("trackio", self.trackio.space_id)):
            if place and not getattr(self, part).push_to_hub:
                logging.getLogger("robomme_data").warning(
                    "Nothing is uploaded to %s. For that, pass --%s.push_to_hub=true.", place, part
                )

    def _refuse_copies(self, rows: Rows) -> None:
        """LeRobot holds out the last episodes of each task, whatever they contain."""
        if copies := rows.copies():
            excluded = ",".join(map(str, sorted({*copies, *(self.dataset.exclude_episodes or ())})))
            raise UsageError(
                "some episodes are copies of others, so --dataset.eval_split could hold out what is trained "
                f"on. Pass --dataset.exclude_episodes=[{excluded}]"
            )

    def _rows(self) -> Rows:
        dataset = self.dataset
        source = dataset.root or dataset.repo_id.split(",")
        options = {"revision": dataset.revision, **self.windows}

        def load(history: Sampler | None, **more: Any) -> Windows:
            return load_windows(source, history, **options | more)  # one place, so that it warns only once

        if dataset.episodes is not None or dataset.exclude_episodes:
            chosen = load(None).episodes if dataset.episodes is None else dataset.episodes
            options["episodes"] = sorted(set(chosen) - set(dataset.exclude_episodes or ()))
        normalisation = self.policy.normalization_mapping.get("STATE", "IDENTITY")
        return Rows(load, self._sampler(), self._request, getattr(normalisation, "value", normalisation))

    def _sampler(self) -> Sampler | None:
        if self.history is None:
            return None
        history = parse_sampler(self.history if isinstance(self.history, str) else json.dumps(self.history))
        if history.oracle or history.needs_pixels:
            cause = "needs labels, which a rollout lacks" if history.oracle else "gives patches, not frames"
            raise UsageError(f"a LeRobot policy cannot take {history!r}: it {cause}")
        return history

    def _request(self, keys: Collection[str]) -> Request:
        at_one_step_a_second = SimpleNamespace(features=keys, fps=1)
        asked = resolve_delta_timestamps(self.policy, at_one_step_a_second, self.rename_map) or {}
        request = Request(self.policy.type, {key: list(map(round, each)) for key, each in asked.items()})
        if columns.ACTION not in asked:
            raise UsageError(f"the policy {request.policy} asks for no chunk of actions")
        for name in ("relative_actions", "action_fps"):
            if self.windows.get(name) and min(request.actions) < 0:
                raise UsageError(
                    f"--windows cannot take {name}: the chunk of the policy {request.policy} starts before "
                    "the current step"
                )
        return request


def _require_same(checkpoint: Path, buffers: dict[str, str]) -> None:
    saved = {path.name: json.loads(path.read_bytes()) for path in checkpoint.glob("history_buffer*.json")}
    if saved != {name: json.loads(text) for name, text in buffers.items()}:
        raise UsageError(
            f"{checkpoint} was trained on other data or with another history, so it cannot be resumed. "
            "To start a new run from its weights, pass it as --policy.path"
        )


@parser.wrap()  # type: ignore[untyped-decorator]
def train_on_windows(config: HistoryConfig) -> None:
    if config.job.is_remote:
        raise UsageError("leave out --job.target: the job would run plain lerobot-train")
    with config.resources:
        train.__wrapped__(config)  # its wrapper only parses the flags, for its own class


def _flags_against_uploads() -> list[str]:
    """Return a flag that turns off each upload which the command line does not ask for.

    LeRobot uploads by default, and also inherits uploads from the config of a checkpoint. A flag beats both.
    """
    return [
        f"--{switch}=false"
        for switch, asking in _UPLOADS.items()
        if all(parser.parse_arg(flag) is None for flag in (switch, *asking))
    ]


def run() -> None:
    sys.argv += _flags_against_uploads()  # LeRobot reads its flags from there, more than once
    register_third_party_plugins()
    train_on_windows()
