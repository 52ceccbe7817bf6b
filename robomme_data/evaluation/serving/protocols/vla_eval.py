"""The protocol of vla-eval, which sends every step and takes one action, so the server keeps the chunk.

Each message is `{"type": ..., "seq": 3, "payload": {...}}`, and a reply repeats the number `seq`.
"""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core import columns
from robomme_data.core.episode import ROBOTWIN_CAMERAS
from robomme_data.core.errors import UsageError
from robomme_data.core.tasks.spec import find_built_in_spec
from robomme_data.core.wording import format_excerpt
from robomme_data.evaluation.serving.fields import Message, as_floats, get_field
from robomme_data.evaluation.serving.messages import encode
from robomme_data.evaluation.serving.protocols.protocol import EvaluatorProtocol, Reply
from robomme_data.evaluation.serving.served_episode import Actions, ServedEpisode
from robomme_data.evaluation.serving.service import Service
from robomme_data.history.sampler import Sample

_CAMERA_NAMES = {"agentview": "front", **ROBOTWIN_CAMERAS}
_STATE_KEYS = ("states", "joint_state", "state")  # Its RoboMME, RoboTwin and RoboDojo adapters use one each.
_VIDEO_COLUMNS = {"video_history": columns.image("front"), "wrist_video_history": columns.image("wrist")}
# Only the task's name tells an episode whose video was switched off from an episode that has no video.
_TASKS_WITH_VIDEO = (
    "VideoUnmask",
    "VideoUnmaskSwap",
    "VideoPlaceButton",
    "VideoPlaceOrder",
    "VideoRepick",
    "MoveCube",
    "InsertPeg",
    "PatternLock",
    "RouteStick",
)


@dataclass(frozen=True)
class _AnsweredObservation:
    sequence_number: int
    reply: bytes


class VlaEvalProtocol(EvaluatorProtocol):
    """The protocol of vla-eval, for its RoboMME, RoboTwin and RoboDojo adapters."""

    name = "vla-eval"

    def __init__(self, service: Service) -> None:
        super().__init__(service)
        self._task_has_video = False
        self._latest: _AnsweredObservation | None = None

    @staticmethod
    def recognises(message: Message) -> bool:
        """Return whether the message has vla-eval's envelope."""
        return "type" in message and "seq" in message

    @staticmethod
    def make_greeting_fields(service: Service) -> Message:
        """Return the reply to the hello with which the client starts."""
        return _make_envelope("hello", 1, _describe_server(service))

    def is_answered_by_greeting(self, message: Message) -> bool:
        """Return whether the message is the client's hello."""
        return bool(message["type"] == "hello")

    def answer(self, message: Message) -> Reply:
        """Return the reply to a hello or an observation. The other messages get no reply."""
        message_type = get_field(message, "type", str)
        sequence_number = get_field(message, "seq", int)
        payload: Message = get_field(message, "payload", dict)
        if message_type == "hello":
            return _encode_reply("hello", sequence_number, _describe_server(self.service))
        if message_type == "observation":
            return self._answer_observation(sequence_number, payload)

        if message_type == "episode_start":
            self._start_episode(payload)
        elif message_type == "episode_end":
            self._end_episode(payload)
        elif message_type != "error":
            raise UsageError(f"unknown message type {format_excerpt(message_type)}")
        return None

    def make_error_reply(self, cause: str, message: Message) -> Reply:
        """Return a message of the type `error`."""
        sequence_number = message.get("seq")
        if not isinstance(sequence_number, int):
            sequence_number = 0
        return _encode_reply("error", sequence_number, {"error": cause})

    def _start_episode(self, payload: Message) -> None:
        self.close()
        task: Message = get_field(payload, "task", dict, default={})
        self._task_has_video = str(task.get("env_id")) in _TASKS_WITH_VIDEO
        self._latest = None
        # vla-eval runs many benchmarks, and only a task's name tells which. RoboMME takes targets.
        is_robomme = find_built_in_spec(str(task.get("env_id")), "RoboMME") is not None
        self.episode = ServedEpisode(self.service, self.name, accepts_deltas=not is_robomme)
        self.episode.summary.add_client_facts(task, "name", "env_id", "episode_idx", "seed")

    def _end_episode(self, payload: Message) -> None:
        if self.episode:
            metrics: Message = get_field(payload, "metrics", dict, default={})
            self.episode.summary.add_client_facts(metrics, "success")
        self.close()

    def _answer_observation(self, sequence_number: int, payload: Message) -> bytes:
        if self._latest and self._latest.sequence_number == sequence_number:
            return self._latest.reply
        reply = _encode_reply("action", sequence_number, {"actions": self._act(payload)})
        self._latest = _AnsweredObservation(sequence_number, reply)
        return reply

    def _act(self, payload: Message) -> Actions:
        episode = self.episode
        if episode is None:
            raise UsageError(
                "an observation came before episode_start; after a reconnect, the history is gone"
            )
        observation = _read_observation(payload, episode)
        if not episode.is_repeat(observation):
            self._add_step(episode, payload, observation)
        if "subgoal" in payload:
            subgoal = get_field(payload, "subgoal", str, default="")
            episode.set_subgoals(simple=subgoal, grounded=subgoal)
        return episode.act_once()

    def _add_step(self, episode: ServedEpisode, payload: Message, observation: Sample) -> None:
        is_first = episode.steps == 0
        if not is_first and get_field(payload, "video_history", list, default=[]):
            raise UsageError("a video demonstration came within an episode; send episode_start first")
        videos = _read_videos(payload) if is_first else {}
        try:
            if is_first:
                self._add_video(episode, videos, observation)
            episode.add_observation(observation)
        except UsageError:
            self.close()  # This step is lost. If the episode went on, the next step would take its place.
            raise

    def _add_video(self, episode: ServedEpisode, videos: dict[str, list[Any]], observation: Sample) -> None:
        """Add the video demonstration. vla-eval sends no states with it, so zeros replace them."""
        if self._task_has_video and self.service.sees_past_steps and not videos:
            memory = self.service.memory_name
            raise UsageError(f"{memory} needs this task's video demonstration. Set send_video_history")
        if len({len(video) for video in videos.values()}) > 1:
            raise UsageError("video_history and wrist_video_history differ in length")
        steps = []
        for frames in zip(*videos.values(), strict=True):
            step = dict(zip(videos, frames, strict=True))
            if columns.STATE in observation:
                step[columns.STATE] = np.zeros_like(observation[columns.STATE])
            steps.append(step)
        episode.add_video(steps, has_real_states=False)


def _read_videos(payload: Message) -> dict[str, list[Any]]:
    """Return the frames of the video demonstration, by image column."""
    videos = {}
    for key, column in _VIDEO_COLUMNS.items():
        frames: list[Any] = get_field(payload, key, list, default=[])
        if frames:
            videos[column] = frames
    return videos


def _read_observation(payload: Message, episode: ServedEpisode) -> Sample:
    observation: Sample = {columns.TASK: get_field(payload, "task_description", str)}
    frames: Message = get_field(payload, "images", dict, default={})
    for client_name, frame in frames.items():
        camera = str(client_name)
        # A dataset may use vla-eval's own name for a camera.
        if not episode.inputs.needs(columns.image(camera)):
            camera = _CAMERA_NAMES.get(camera, camera)
        observation[columns.image(camera)] = frame
    for key in _STATE_KEYS:
        if key in payload:
            observation[columns.STATE] = as_floats(payload[key], key)
            break
    return observation


def _describe_server(service: Service) -> Message:
    description: Message = {"protocol_version": 1, "model_server": "robomme-data", "capabilities": {}}
    if service.oracle:
        description["observation_params"] = {"send_subgoal": True}
    return description


def _encode_reply(message_type: str, sequence_number: int, payload: Message) -> bytes:
    return encode(_make_envelope(message_type, sequence_number, payload), _write_array)


def _make_envelope(message_type: str, sequence_number: int, payload: Message) -> Message:
    return {"type": message_type, "payload": payload, "seq": sequence_number, "timestamp": time.time()}


def _write_array(array: NDArray[Any]) -> Message:
    return {"__ndarray__": True, "data": array.tobytes(), "dtype": array.dtype.str, "shape": array.shape}
