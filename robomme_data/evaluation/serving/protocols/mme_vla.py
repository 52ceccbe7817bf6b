"""MME-VLA's evaluator. One message brings the front camera's new frames, and the next asks for actions."""

import numpy as np

from robomme_data.core import columns
from robomme_data.core.errors import UsageError
from robomme_data.evaluation.serving.messages import Message, field, numbers
from robomme_data.evaluation.serving.protocols.openpi import read_request
from robomme_data.evaluation.serving.protocols.protocol import OpenpiFraming, Reply
from robomme_data.evaluation.serving.repeats import LatestSteps
from robomme_data.evaluation.serving.trial import Service, Trial
from robomme_data.history.sampler import Sample

_PLAYED_ACTIONS = 16  # of any chunk
_FRONT = columns.image("front")


class MmeVla(OpenpiFraming):
    """Its reset is the challenge's, and is answered there."""

    name = "MME-VLA's evaluator"

    def __init__(self, service: Service) -> None:
        super().__init__(service)
        self._added: list[Sample] = []  # by add_buffer. The last step comes again, with the wrist camera
        self._latest = LatestSteps()

    @staticmethod
    def recognises(message: Message) -> bool:
        return message.get("add_buffer") is True

    def answer(self, message: Message) -> Reply:
        self.trial = trial = self.trial or Trial(self.service, self.name)
        if message.get("add_buffer") is True:
            self._add_history(trial, message)
            return self.reply(add_buffer_finished=True)
        observation = read_request(message, trial)
        added, self._added = self._added, []
        if not added and trial.has_history:
            raise UsageError(
                "the history needs every frame, and no add_buffer came. Evaluate with use_history"
            )
        if added and not all(np.array_equal(added[-1][key], observation.get(key, ())) for key in added[-1]):
            raise UsageError("the observation is not the last step of add_buffer, so a step would be lost")
        trial.observe(observation)
        if trial.has_history:
            self._latest.remember(added)
        actions = trial.act()
        trial.play_only(_PLAYED_ACTIONS)  # the evaluator cuts the chunk itself
        return self.reply(actions=actions)

    def _add_history(self, trial: Trial, message: Message) -> None:
        frames, states = field(message, "images", np.ndarray), numbers(message.get("state"), "state", axes=2)
        if frames.ndim != 5 or frames.shape[:2] != (len(states), 1) or not len(states):
            raise UsageError(
                f"images must be (n, 1, H, W, 3) for n = {len(states)} states, not {frames.shape}"
            )
        if self._added:
            raise UsageError("add_buffer came twice with no request for actions in between")
        steps = [
            {_FRONT: frame[0], columns.STATE: state} for frame, state in zip(frames, states, strict=True)
        ]
        if self._latest.are_repeated_by(steps):
            raise UsageError("add_buffer repeats the steps that the one before it brought")
        video_steps = field(message, "exec_start_idx", int, 0)
        if video_steps != (0 if trial.steps else len(steps) - 1):
            raise UsageError(
                f"exec_start_idx is {video_steps} in {len(steps)} frames. An episode starts with a reset, "
                "then its video demonstration and one more frame"
            )
        trial.expect(len(steps))
        add = trial.observe if trial.steps else trial.watch
        for step in steps[:-1]:
            add(step)
        self._added = steps
