"""The protocol of XPolicyLab, through which RMBench and RoboDojo evaluate.

A client may run several environments at once, and may reconnect. From version 1.0, it sends messages of the
type `call`, whose payload names a function: `update_obs` brings a step, and `get_action` asks for a chunk.
Before 1.0, one message of the type `infer` does both.
"""

from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.errors import UsageError
from robomme_data.core.wording import format_excerpt
from robomme_data.evaluation.serving.fields import Message, get_field
from robomme_data.evaluation.serving.messages import encode, require_decodable
from robomme_data.evaluation.serving.protocols.protocol import EvaluatorProtocol, Reply
from robomme_data.evaluation.serving.protocols.xpolicylab_clients import XPolicyLabClient, XPolicyLabClients
from robomme_data.evaluation.serving.protocols.xpolicylab_observation import (
    list_encoded_frames,
    read_observation,
)
from robomme_data.evaluation.serving.served_episode import Actions, ServedEpisode
from robomme_data.evaluation.serving.service import Service

MAX_ENVIRONMENTS = 1024  # This is the limit for one client.

_ACKNOWLEDGED_TYPES = ("hello", "prepare_case", "heartbeat")  # These messages do not touch an episode.
_REPLY_TYPES = {
    "reset": "reset_result",
    "call": "call_result",
    "infer": "infer_result",
    "trial_end": "trial_end_ack",
}
_ECHOED_KEYS = ("message_id", "evaluation_id", "action_case_id", "trial_id", "repeat_index", "step")
_EMPTY_IDS = {"message_id": "", "evaluation_id": ""}  # Every message to a client must have these two keys.


class XPolicyLabProtocol(EvaluatorProtocol):
    """The protocol of XPolicyLab on one connection. The episodes belong to an `XPolicyLabClient`."""

    name = "XPolicyLab"

    def __init__(self, service: Service) -> None:
        super().__init__(service)
        self._clients = service.get_shared(XPolicyLabClients)
        self._client: XPolicyLabClient | None = None
        # A `prepare_case` names no trial, so its payload waits until a later message shows who the client is.
        self._waiting_case: Message | None = None

    @staticmethod
    def recognises(message: Message) -> bool:
        """Return whether the message has XPolicyLab's envelope."""
        return "message_type" in message

    @staticmethod
    def make_greeting_fields(service: Service) -> Message:
        """Return a message that answers no request, which the client therefore skips."""
        return {"message_type": "hello_ack", **_EMPTY_IDS}

    def answer(self, message: Message) -> Reply:
        """Return the reply to a message. A message id that comes again gets the same reply again."""
        for key in ("message_type", "message_id", "evaluation_id"):
            get_field(message, key, str)
        message_type = message["message_type"]
        if message_type in _ACKNOWLEDGED_TYPES:
            return self._acknowledge(message)
        if message_type in _REPLY_TYPES:
            return self._answer_once(self._identify_client(message), message)
        if message_type != "close":
            raise UsageError(f"unknown message type {format_excerpt(message_type)}")

        if self._client and self._client.connection is self:
            self._clients.forget(self._client)
            self._client = None
        return None

    def make_error_reply(self, cause: str, message: Message) -> Reply:
        """Return a message of the type `error`, with XPolicyLab's code for what failed."""
        code = _choose_error_code(message.get("message_type"))
        return _encode_reply("error", message, {"ok": False, "code": code, "message": cause, "details": {}})

    def close(self) -> None:
        """Keep the client's episodes running, since the client may reconnect."""
        if self._client and self._client.connection is self:
            self._clients.disconnect(self._client)

    def _acknowledge(self, message: Message) -> bytes:
        message_type = message["message_type"]
        payload = {}
        if message_type == "hello":
            payload = {"server": "robomme-data", "server_instance_id": self._clients.server_id}
        elif message_type == "prepare_case":
            self._waiting_case = get_field(message, "payload", dict, default={})
        return _encode_reply(f"{message_type}_ack", message, payload)

    def _identify_client(self, message: Message) -> XPolicyLabClient:
        if self._client is None:
            self._client = self._clients.connect(self, message)
        elif self._client.connection is not self:
            raise UsageError("a newer connection has taken over this episode")
        if self._waiting_case is not None:
            self._client.case = self._waiting_case
            self._waiting_case = None
        return self._client

    def _answer_once(self, client: XPolicyLabClient, message: Message) -> bytes:
        message_id = message["message_id"]
        if message_id in client.replies:
            return client.replies[message_id]
        try:
            payload = self._execute(client, message)
        except Exception as error:
            for episode in client.episodes.values():
                episode.summary.add_error(error)
            raise
        reply = _encode_reply(_REPLY_TYPES[message["message_type"]], message, payload)
        client.remember_reply(message_id, reply)
        return reply

    def _execute(self, client: XPolicyLabClient, message: Message) -> Message:
        """Do what a message asks, and return the payload of the reply."""
        message_type = message["message_type"]
        payload: Message = get_field(message, "payload", dict, default={})
        function = get_field(payload, "func_name", str) if message_type == "call" else None
        if message_type == "reset" or function == "reset":
            client.end_episodes()
            return {}
        if message_type == "trial_end":
            self._end_trial(client, message, payload)
            return {}

        if client.lost_step_cause:
            raise UsageError(f"a step of this episode was lost ({client.lost_step_cause}). Send a reset")
        if message_type == "infer":
            # Such a client sends no step from within a chunk. It gets one action at a time, so it sends all.
            (episode,) = self._add_steps(client, [payload.get("observation")], message)
            return {"actions": [_split_action(episode.act_once(), client.state_widths)]}
        return self._call_function(client, function, payload, message)

    def _call_function(
        self, client: XPolicyLabClient, function: str | None, payload: Message, message: Message
    ) -> Message:
        if function == "update_obs":
            self._add_steps(client, [payload.get("obs")], message)
            return {}
        if function == "update_obs_batch":
            self._add_steps(client, get_field(payload, "obs", list), message)
            return {}
        if function == "get_action":
            environments = list(client.episodes)
            if len(environments) != 1:
                raise UsageError(
                    f"get_action needs the observations of one environment, not {len(environments)}"
                )
            (chunk,) = _act_in_environments(client, environments)
            return {"result": chunk}
        if function == "get_action_batch":
            return {"result": _act_in_environments(client, _read_environment_list(payload.get("obs")))}
        functions = "update_obs, get_action, update_obs_batch, get_action_batch"
        raise UsageError(f"unknown function {format_excerpt(function)}; this server has {functions}")

    def _add_steps(self, client: XPolicyLabClient, batch: list[Any], message: Message) -> list[ServedEpisode]:
        """Add each observation of a batch to the episode of its environment, and return those episodes."""
        try:
            episodes = self._find_or_start_episodes(client, batch, message)
            _require_joint_actions(client.case)
            require_decodable(list_encoded_frames(batch))
            for episode, content in zip(episodes, batch, strict=True):
                observation, client.state_widths = read_observation(content, client.case, episode)
                if not episode.is_repeat(observation):
                    episode.add_observation(observation)
        except Exception as error:
            # The episodes are not ended here, since a `trial_end` may still bring their outcome.
            if any(episode.steps for episode in client.episodes.values()):
                client.lost_step_cause = str(error)
            raise
        return episodes

    def _find_or_start_episodes(
        self, client: XPolicyLabClient, batch: list[Any], message: Message
    ) -> list[ServedEpisode]:
        if not all(isinstance(content, dict) for content in batch):
            raise UsageError("an observation must be a map")
        environments = [get_field(content, "env_idx", int, default=0) for content in batch]
        has_duplicates = len(set(environments)) < len(environments)
        if has_duplicates or len({*environments, *client.episodes}) > MAX_ENVIRONMENTS:
            raise UsageError(f"each of up to {MAX_ENVIRONMENTS:,} environments needs its own env_idx")
        for environment in environments:
            if environment not in client.episodes:
                client.episodes[environment] = self._start_episode(client, message | {"env_idx": environment})
        return [client.episodes[environment] for environment in environments]

    def _start_episode(self, client: XPolicyLabClient, ids: Message) -> ServedEpisode:
        episode = ServedEpisode(self.service, self.name)
        episode.summary.add_client_facts(ids, "evaluation_id", "trial_id", "env_idx")
        episode.summary.add_client_facts(client.case, "task_name", "seed")
        return episode

    def _end_trial(self, client: XPolicyLabClient, message: Message, outcome: Message) -> None:
        if not client.episodes:  # The episode failed before its first observation, and still gets a record.
            client.episodes[0] = self._start_episode(client, message)
        if len(client.episodes) == 1:  # One outcome does not tell how each environment of a batch ended.
            (episode,) = client.episodes.values()
            episode.summary.add_client_facts(outcome, "task_name", "seed", "success")
        client.end_episodes()


def _require_joint_actions(case: Message) -> None:
    """Raise `UsageError` if the evaluator expects poses. Without them, it would keep the arms still."""
    action_type = str(case.get("action_type", "joint"))
    if action_type.lower() not in ("joint", "qpos"):
        raise UsageError(
            f"the evaluator's action_type is {format_excerpt(action_type)}, and this server gives joint "
            "targets. Evaluate with --additional_info action_type=joint"
        )


def _read_environment_list(value: object) -> list[Any]:
    environments = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(environments, list):
        raise UsageError("get_action_batch takes a list of env_idx")
    return environments


def _act_in_environments(client: XPolicyLabClient, environments: Sequence[Any]) -> list[list[Message]]:
    """Return a chunk for each environment, cut to the shortest, since the client steps them together."""
    if not all(
        isinstance(environment, int) and environment in client.episodes for environment in environments
    ):
        raise UsageError(
            f"not all of the environments {format_excerpt(environments)} have sent an observation"
        )

    acted_episodes = []
    try:
        for environment in environments:
            client.episodes[environment].act()
            acted_episodes.append(client.episodes[environment])
    except Exception:
        for episode in acted_episodes:
            episode.cut_chunk(0)  # The client gets only the error, so it will play none of these actions.
        raise

    length = min((len(episode.pending_actions) for episode in acted_episodes), default=0)
    chunks = [episode.cut_chunk(length) for episode in acted_episodes]
    return [_split_actions(chunk, client.state_widths) for chunk in chunks]


def _split_actions(chunk: Actions, state_widths: dict[str, int]) -> list[Message]:
    return [_split_action(action, state_widths) for action in chunk]


def _split_action(action: Actions, state_widths: dict[str, int]) -> Message:
    """Split an action like the state: 14 numbers become an arm of 6 and a gripper of 1, for each side."""
    if len(action) != sum(state_widths.values()):
        raise UsageError(f"the policy's actions are {len(action)} wide, and the robot takes {state_widths}")
    targets = {}
    start = 0
    for key, width in state_widths.items():
        targets[key] = action[start : start + width]
        start += width
    return targets


def _choose_error_code(message_type: object) -> str:
    if not isinstance(message_type, str) or message_type in (*_ACKNOWLEDGED_TYPES, "trial_end", "close"):
        return "invalid_frame"
    if message_type in _REPLY_TYPES:
        return f"{message_type}_failed"
    return "unknown_message_type"


def _encode_reply(message_type: str, request: Message, payload: Message) -> bytes:
    echoed = {key: request[key] for key in _ECHOED_KEYS if isinstance(request.get(key), str | int)}
    reply = {
        "message_type": message_type,
        **_EMPTY_IDS,
        **echoed,
        "sent_at": datetime.now(timezone.utc).isoformat(),
        "payload": {"ok": True} | payload,
    }
    return encode(reply, _write_array)


def _write_array(array: NDArray[Any]) -> Message:
    """Return an array in the form of msgpack-numpy."""
    return {
        b"nd": True,
        b"type": array.dtype.str,
        b"kind": b"",
        b"shape": array.shape,
        b"data": array.tobytes(),
    }
