"""vla-eval. It sends every step and takes one action at a time, so the chunk stays on the server."""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.episode import ROBOTWIN_CAMERAS
from robomme_data.core.errors import UsageError
from robomme_data.core.wording import excerpt
from robomme_data.evaluation.serving.messages import Message, encode, field, numbers
from robomme_data.evaluation.serving.protocols.protocol import Protocol, Reply
from robomme_data.evaluation.serving.trial import Service, Trial
from robomme_data.history.sampler import Sample

_CAMERA_NAMES = {"agentview": "front", **ROBOTWIN_CAMERAS}
_STATE_KEYS = ("states", "joint_state", "state")  # of its RoboMME, RoboTwin and RoboDojo
_VIDEOS = {"video_history": columns.image("front"), "wrist_video_history": columns.image("wrist")}
# Nothing else tells an episode whose video was switched off from one that has none.
_TASKS_WITH_VIDEO = (
    *("VideoUnmask", "VideoUnmaskSwap", "VideoPlaceButton", "VideoPlaceOrder", "VideoRepick"),
    *("MoveCube", "InsertPeg", "PatternLock", "RouteStick"),
)


class VlaEval(Protocol):
    name = "vla-eval"
    _has_video = False
    _answered: tuple[int, bytes] | None = None  # the latest observation's number, and the reply to it

    @staticmethod
    def recognises(message: Message) -> bool:
        return "type" in message and "seq" in message

    def answer(self, message: Message) -> Reply:
        kind, seq = field(message, "type", str), field(message, "seq", int)
        payload: Message = field(message, "payload", dict)
        if kind == "hello":
            return encode(hello(self.service, seq), _write_array)
        if kind == "observation":
            if not self._answered or self._answered[0] != seq:
                self._answered = seq, _reply("action", seq, actions=self._act(payload))
            return self._answered[1]
        if kind == "episode_start":
            self.close()
            task = field(payload, "task", dict, {})
            self._has_video, self._answered = str(task.get("env_id")) in _TASKS_WITH_VIDEO, None
            self.trial = Trial(self.service, self.name)
            self.trial.note(task, "name", "env_id", "episode_idx", "seed")
        elif kind == "episode_end":
            if self.trial:
                self.trial.note(field(payload, "metrics", dict, {}), "success")
            self.close()
        elif kind != "error":
            raise UsageError(f"unknown message type {excerpt(kind)}")
        return None

    def error(self, cause: str, message: Message) -> Reply:
        seq = message.get("seq")
        return _reply("error", seq if isinstance(seq, int) else 0, error=cause)

    def _act(self, payload: Message) -> NDArray[np.float32]:
        trial = self.trial
        if trial is None:
            raise UsageError(
                "an observation came before episode_start; after a reconnect, the history is gone"
            )
        observation = _observation(payload, trial)
        if not trial.repeats(observation):
            if not trial.steps:
                self._watch_video(trial, payload, observation)
            elif field(payload, "video_history", list, []):
                raise UsageError("a video demonstration came within an episode; send episode_start first")
            try:
                trial.observe(observation)
            except UsageError:
                self.close()  # the step is lost, and the next would be taken for it
                raise
        if "subgoal" in payload:
            trial.tell_subgoals(*[field(payload, "subgoal", str, "")] * 2)
        return trial.next_action()

    def _watch_video(self, trial: Trial, payload: Message, first: Sample) -> None:
        videos = {
            column: video for key, column in _VIDEOS.items() if (video := field(payload, key, list, []))
        }
        try:
            if self._has_video and trial.has_history and not videos:
                raise UsageError("the history needs this task's video demonstration. Set send_video_history")
            if len(set(map(len, videos.values()))) > 1:
                raise UsageError("video_history and wrist_video_history differ in length")
            stand_in = {key: np.zeros_like(first[key]) for key in first.keys() & {columns.STATE}}
            for frames in zip(*videos.values(), strict=True):
                trial.watch(dict(zip(videos, frames, strict=True)) | stand_in, has_state=False)
        except UsageError:
            self.close()
            raise


def _observation(payload: Message, trial: Trial) -> Sample:
    observation: Sample = {columns.TASK: field(payload, "task_description", str)}
    for name, frame in field(payload, "images", dict, {}).items():
        key = columns.image(str(name))
        observation[key if trial.needs(key) else columns.image(_CAMERA_NAMES.get(name, str(name)))] = frame
    if key := next(filter(payload.__contains__, _STATE_KEYS), ""):
        observation[columns.STATE] = numbers(payload[key], key)
    return observation


def hello(service: Service, seq: int) -> Message:
    asked = {"observation_params": {"send_subgoal": True}} if service.oracle else {}
    return _envelope("hello", seq, protocol_version=1, model_server="robomme-data", capabilities={}, **asked)


def _reply(kind: str, seq: int, **payload: Any) -> bytes:
    return encode(_envelope(kind, seq, **payload), _write_array)


def _envelope(kind: str, seq: int, **payload: Any) -> Message:
    return {"type": kind, "payload": payload, "seq": seq, "timestamp": time.time()}


def _write_array(array: NDArray[Any]) -> Message:
    return {"__ndarray__": True, "data": array.tobytes(), "dtype": array.dtype.str, "shape": array.shape}
