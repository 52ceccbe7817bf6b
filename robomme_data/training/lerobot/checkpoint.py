"""A checkpoint of `robomme-lerobot-train` as a policy that `serve` takes."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.errors import DataError, Problem, UsageError, unknown_choice
from robomme_data.history.buffer import HistoryBuffer
from robomme_data.history.sampler import Sample
from robomme_data.training.lerobot.inputs import INPUTS_FILE, PolicyInputs, buffer_file


def load_lerobot_policy(
    checkpoint: str | os.PathLike[str], *, dataset: str | None = None, device: str | None = None
) -> tuple[Callable[[Sample], NDArray[np.float32]], HistoryBuffer]:
    """A policy trained by `robomme-lerobot-train`, and its buffer. Pass both to `serve`.

    The policy turns a sample of the buffer into the actions to play from the current step on.

    Args:
        checkpoint: A folder such as `runs/NAME/checkpoints/last/pretrained_model`.
        dataset: Where different robots were joined, the name of the one to serve.
        device: Such as "cuda". The default is that of the training, where it exists.
    """
    folder = Path(checkpoint)
    joined = sorted(path.stem.partition(".")[2] for path in folder.glob(buffer_file("*")))
    if joined and dataset not in joined:
        raise unknown_choice("dataset", dataset, joined)
    try:
        inputs = PolicyInputs(**json.loads((folder / INPUTS_FILE).read_bytes()))
        buffer = HistoryBuffer.from_json(
            (folder / buffer_file(dataset if joined else None)).read_text(encoding="utf-8")
        )
    except (OSError, ValueError, TypeError) as error:
        cause = f"not a `pretrained_model` folder of robomme-lerobot-train ({error})"
        raise DataError(Problem(folder, cause)) from error
    try:
        return _Policy(folder, inputs, device), buffer
    except ModuleNotFoundError as error:
        raise UsageError(f"{error}. This checkpoint needs lerobot 0.7.1, as its training did") from error


class _Policy:
    def __init__(self, folder: Path, inputs: PolicyInputs, device: str | None) -> None:
        from lerobot.configs import PreTrainedConfig
        from lerobot.policies import get_policy_class, make_pre_post_processors
        from lerobot.utils.import_utils import register_third_party_plugins

        register_third_party_plugins()
        config = PreTrainedConfig.from_pretrained(folder)
        config.device = device or config.device
        if config.use_peft:
            raise UsageError(f"{folder} holds a PEFT adapter. Merge it into its base model first")
        self._inputs = inputs
        self._model = get_policy_class(config.type).from_pretrained(folder, config=config).eval()
        self._before, self._after = make_pre_post_processors(
            config, str(folder), preprocessor_overrides={"device_processor": {"device": config.device}}
        )

    def __call__(self, sample: Sample) -> NDArray[np.float32]:
        import torch

        batch = torch.utils.data.default_collate([self._inputs.arrange(sample)])
        batch |= {
            key: batch[key] / 255 for key in self._inputs.frames if key.startswith(columns.IMAGE_PREFIX)
        }
        with torch.inference_mode():
            chunk = self._after(self._predict(self._before(batch)))[0]
        played = getattr(self._model.config, "n_action_steps", None)
        return np.asarray(chunk[:played].float().cpu())

    def _predict(self, batch: dict[str, Any]) -> Any:
        """Some policies read their history only from the queues that they keep, so it is put there."""
        import torch

        model = self._model
        model.reset()
        queues = getattr(model, "_queues", {})
        if columns.STATE in queues:
            images = [batch[key] for key in model.config.image_features]
            frames = batch[columns.STATE].shape[1]
            stacked = torch.stack([each.reshape(1, frames, *each.shape[-3:]) for each in images], dim=2)
            batch = {key: each for key, each in batch.items() if key != columns.ACTION}
            batch[columns.IMAGE_PREFIX.removesuffix(".")] = stacked
            for key in queues.keys() & batch.keys():
                queues[key].extend(batch[key].unbind(1))
        return model.predict_action_chunk(batch)
