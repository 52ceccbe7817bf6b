"""This module loads a checkpoint of `robomme-lerobot-train` as a policy that `serve` takes."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.errors import DataError, Problem, UsageError, as_path, make_choice_error
from robomme_data.history.buffer import HistoryBuffer
from robomme_data.history.sampler import Sample
from robomme_data.training.lerobot.inputs import INPUTS_FILE, PolicyInputs, name_buffer_file

# These policies ignore the history in a batch. They read only what `select_action` was given before.
_POLICIES_WITH_QUEUES = ("vqbet", "multi_task_dit")


def load_lerobot_policy(
    checkpoint: str | os.PathLike[str], *, dataset: str | None = None, device: str | None = None
) -> tuple[Callable[[Sample], NDArray[np.float32]], HistoryBuffer]:
    """Load a policy that `robomme-lerobot-train` trained, and its buffer. Pass both to `serve`.

    Args:
        checkpoint: A folder such as `runs/NAME/checkpoints/last/pretrained_model`.
        dataset: If different robots were joined, the name of the dataset whose robot is served.
        device: The torch device, such as "cuda". The default is the device of the training, if it exists.

    Returns:
        The policy and the buffer. The policy turns a sample of the buffer into the actions to play from the
        current step on.
    """
    folder = as_path("checkpoint", checkpoint)
    buffer_path = _find_buffer(folder, dataset)
    try:
        inputs = PolicyInputs(**json.loads((folder / INPUTS_FILE).read_bytes()))
        buffer = HistoryBuffer.from_json(buffer_path.read_text(encoding="utf-8"))
    except (OSError, ValueError, TypeError) as error:
        cause = f"is not a `pretrained_model` folder of robomme-lerobot-train ({error})"
        raise DataError(Problem(folder, cause)) from error
    try:
        return _LeRobotPolicy(folder, inputs, device), buffer
    except ModuleNotFoundError as error:
        raise UsageError(f"{error}. This checkpoint needs lerobot 0.7.1, as its training did") from error


def _find_buffer(folder: Path, dataset: str | None) -> Path:
    # With different robots, the files have names such as "history_buffer.VideoUnmask.json".
    paths = sorted(folder.glob(name_buffer_file("*")))
    if not paths:
        return folder / name_buffer_file()
    datasets = [path.stem.removeprefix("history_buffer.") for path in paths]
    if dataset not in datasets:
        raise make_choice_error("dataset", dataset, datasets)
    return folder / name_buffer_file(dataset)


class _LeRobotPolicy:
    """A LeRobot model with its processors, as a function from a sample to a chunk of actions."""

    def __init__(self, folder: Path, inputs: PolicyInputs, device: str | None) -> None:
        from lerobot.configs import PreTrainedConfig
        from lerobot.policies import get_policy_class, make_pre_post_processors
        from lerobot.utils.import_utils import register_third_party_plugins

        register_third_party_plugins()
        config = PreTrainedConfig.from_pretrained(folder)
        config.device = device or config.device
        if config.use_peft:
            raise UsageError(f"{folder} contains a PEFT adapter. Merge it into its base model first")
        self._inputs = inputs
        self._model = get_policy_class(config.type).from_pretrained(folder, config=config).eval()
        self._preprocess, self._postprocess = make_pre_post_processors(
            config, str(folder), preprocessor_overrides={"device_processor": {"device": config.device}}
        )

    def __call__(self, sample: Sample) -> NDArray[np.float32]:
        import torch

        batch = torch.utils.data.default_collate([self._inputs.reshape(sample)])
        for key in self._inputs.image_keys:
            batch[key] = batch[key] / 255  # LeRobot's training loop does the same.
        with torch.inference_mode():
            chunks = self._postprocess(self._predict(self._preprocess(batch)))
        # A policy may predict more actions than it is meant to play.
        actions_to_play = getattr(self._model.config, "n_action_steps", None)
        return np.asarray(chunks[0, :actions_to_play].float().cpu())

    def _predict(self, batch: dict[str, Any]) -> Any:
        self._model.reset()
        if self._model.config.type in _POLICIES_WITH_QUEUES:
            return self._predict_from_queues(batch)
        return self._model.predict_action_chunk(batch)

    def _predict_from_queues(self, batch: dict[str, Any]) -> Any:
        """Show the policy one slot after another, as if they were consecutive steps, and then predict.

        `select_action` is the only public way to fill the queues. The actions that it returns are dropped.
        """
        import torch

        batch = {key: value for key, value in batch.items() if key != columns.ACTION}
        slot_count = batch[columns.STATE].shape[1]
        images = {
            key: batch[key].reshape(1, slot_count, *batch[key].shape[-3:])
            for key in self._model.config.image_features
        }
        histories = {columns.STATE: batch[columns.STATE], **images}
        for slot in range(slot_count):
            observation = {key: history[:, slot] for key, history in histories.items()}
            self._model.select_action(batch | observation)
        # The policy reads a queue only if the batch has its key. All cameras share one queue.
        batch["observation.images"] = torch.stack(list(images.values()), dim=2)
        return self._model.predict_action_chunk(batch)
