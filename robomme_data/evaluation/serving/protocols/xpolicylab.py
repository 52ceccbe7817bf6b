"""XPolicyLab, for RoboDojo and RMBench. A client may run several environments, and may reconnect."""

from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.errors import UsageError
from robomme_data.core.wording import excerpt
from robomme_data.evaluation.serving.messages import Message, encode, field, require_decodable
from robomme_data.evaluation.serving.protocols.protocol import Protocol, Reply
from robomme_data.evaluation.serving.protocols.xpolicylab_observation import encoded_frames, read_observation
from robomme_data.evaluation.serving.reconnects import Client, Clients
from robomme_data.evaluation.serving.trial import Actions, Service, Trial

MAX_ENVIRONMENTS = 1024  # of one client
_KEPT_REPLIES = 256

_ACKNOWLEDGED = ("hello", "prepare_case", "heartbeat")
_ANSWERED = {
    "reset": "reset_result",
    "call": "call_result",
    "infer": "infer_result",
    "trial_end": "trial_end_ack",
}
_ECHOED = ("message_id", "evaluation_id", "action_case_id", "trial_id", "repeat_index", "step")


class XPolicyLab(Protocol):
    name = "XPolicyLab"

    def __init__(self, service: Service, clients: Clients) -> None:
        super().__init__(service)
        self._clients = clients
        self._client: Client | None = None
        self._case: Message | None = None  # `prepare_case` names no trial, so it waits for the next message

    @staticmethod
    def recognises(message: Message) -> bool:
        return "message_type" in message

    def answer(self, message: Message) -> Reply:
        kind, message_id, _ = (field(message, key, str) for key in ("message_type", *_ECHOED[:2]))
        client = self._client if self._client and self._client.connection is self else None
        if client and kind == "close":
            self._clients.forget(client)
            self._client = None
        if kind == "prepare_case":
            self._case = field(message, "payload", dict, {})
        if kind in _ACKNOWLEDGED:
            identity = {"server": "robomme-data", "server_instance_id": self._clients.server_id}
            return _reply(f"{kind}_ack", message, **(identity if kind == "hello" else {}))
        if kind == "close":
            return None
        if kind not in _ANSWERED:
            raise UsageError(f"unknown message type {excerpt(kind)}")
        if self._client and not client:
            raise UsageError("a newer connection has taken over this episode")
        self._client = client = client or self._clients.join(self, message)
        if self._case is not None:
            client.case, self._case = self._case, None
        if message_id not in client.replies:
            try:
                result = self._result(client, message)
            except Exception as error:
                for trial in client.trials.values():
                    trial.note_error(error)
                raise
            client.replies[message_id] = _reply(_ANSWERED[kind], message, **result)
            if len(client.replies) > _KEPT_REPLIES:
                del client.replies[next(iter(client.replies))]
        return client.replies[message_id]

    def error(self, cause: str, message: Message) -> Reply:
        kind = message.get("message_type")
        code = "invalid_frame"
        if isinstance(kind, str) and kind not in (*_ACKNOWLEDGED, "trial_end", "close"):
            code = f"{kind}_failed" if kind in _ANSWERED else "unknown_message_type"
        return _reply("error", message, ok=False, code=code, message=cause, details={})

    def close(self) -> None:
        if self._client and self._client.connection is self:
            self._clients.drop(self._client)

    def _result(self, client: Client, message: Message) -> Message:
        kind, payload = message["message_type"], field(message, "payload", dict, {})
        function = field(payload, "func_name", str) if kind == "call" else kind
        if function == "reset":
            client.end_episodes()
            return {}
        if kind == "trial_end":
            self._end_trial(client, message, payload)
            return {}
        if client.fault:
            raise UsageError(f"a step of this episode was lost ({client.fault}). Send a reset")
        if kind == "infer":
            # Before 1.0, a client sends no frame from within a chunk. With chunks of one, it sends them all.
            (trial,) = self._update(client, [payload.get("observation")], message)
            return {"actions": [_action_map(trial.next_action(), client.widths)]}
        if function in ("update_obs", "update_obs_batch"):
            batch = field(payload, "obs", list) if function.endswith("batch") else [payload.get("obs")]
            self._update(client, batch, message)
            return {}
        if function == "get_action_batch":
            return {"result": _chunks(client, _indices(payload.get("obs")))}
        if function == "get_action":
            if len(client.trials) != 1:
                raise UsageError(
                    f"get_action needs the observations of one environment, not {len(client.trials)}"
                )
            return {"result": _chunks(client, list(client.trials))[0]}
        functions = "update_obs, get_action, update_obs_batch, get_action_batch"
        raise UsageError(f"unknown function {excerpt(function)}; this server has {functions}")

    def _update(self, client: Client, batch: Sequence[Any], message: Message) -> list[Trial]:
        try:
            if not all(isinstance(each, dict) for each in batch):
                raise UsageError("an observation must be a map")
            indices = [field(each, "env_idx", int, 0) for each in batch]
            if len(set(indices)) < len(batch) or len({*indices, *client.trials}) > MAX_ENVIRONMENTS:
                raise UsageError(f"each of up to {MAX_ENVIRONMENTS:,} environments needs its own env_idx")
            for index in indices:
                if index not in client.trials:
                    client.trials[index] = self._start_trial(client, message | {"env_idx": index})
            _require_joint_actions(client.case)
            require_decodable(frame for content in batch for frame in encoded_frames(content))
            for index, content in zip(indices, batch, strict=True):
                observation, client.widths = read_observation(content, client.case, client.trials[index])
                if not client.trials[index].repeats(observation):
                    client.trials[index].observe(observation)
        except Exception as error:
            if any(trial.steps for trial in client.trials.values()):
                client.fault = str(error)  # the episodes stay open, since their outcome may still come
            raise
        return [client.trials[index] for index in indices]

    def _start_trial(self, client: Client, envelope: Message) -> Trial:
        trial = Trial(self.service, self.name)
        trial.note(envelope, "evaluation_id", "trial_id", "env_idx")
        trial.note(client.case, "task_name", "seed")
        return trial

    def _end_trial(self, client: Client, message: Message, outcome: Message) -> None:
        if not client.trials:  # the episode failed before its first observation
            client.trials[0] = self._start_trial(client, message)
        if len(client.trials) == 1:  # one outcome says nothing of each environment in a batch
            (trial,) = client.trials.values()
            trial.note(outcome, "task_name", "seed", "success")
        client.end_episodes()


def _require_joint_actions(case: Message) -> None:
    """An evaluator that waits for poses would find none in our actions, and would hold the arms still."""
    action_type = str(case.get("action_type", "joint"))
    if action_type.lower() not in ("joint", "qpos"):
        raise UsageError(
            f"the evaluator's action_type is {excerpt(action_type)}, and this server gives joint targets. "
            "Evaluate with --additional_info action_type=joint"
        )


def _indices(given: object) -> list[Any]:
    indices = given.tolist() if isinstance(given, np.ndarray) else given
    if not isinstance(indices, list):
        raise UsageError("get_action_batch takes a list of env_idx")
    return indices


def _chunks(client: Client, indices: Sequence[Any]) -> list[list[Message]]:
    """One for each environment. The client steps them together, so they must be equally long."""
    if not all(isinstance(index, int) and index in client.trials for index in indices):
        raise UsageError(f"not all of the environments {excerpt(indices)} have sent an observation")
    trials = [client.trials[index] for index in indices]
    acted: list[Trial] = []
    length = 0  # which a failure leaves, since the client then gets no action at all
    try:
        for trial in trials:
            trial.act()
            acted.append(trial)
        length = min((len(trial.unanswered) for trial in trials), default=0)
    finally:
        chunks = [trial.play_only(length) for trial in acted]
    return [[_action_map(action, client.widths) for action in chunk] for chunk in chunks]


def _action_map(action: Actions, widths: dict[str, int]) -> Message:
    if len(action) != sum(widths.values()):
        raise UsageError(f"the policy's actions are {len(action)} wide, and the robot takes {widths}")
    return dict(zip(widths, np.split(action, np.cumsum(list(widths.values()))[:-1]), strict=True))


def unasked_hello() -> Message:
    """A frame that answers no request, which a client therefore passes over."""
    return {"message_type": "hello_ack", "message_id": "", "evaluation_id": ""}


def _reply(kind: str, request: Message, /, **payload: Any) -> bytes:
    echoed = {key: request[key] for key in _ECHOED if isinstance(request.get(key), str | int)}
    envelope = {"message_type": kind, "sent_at": datetime.now(timezone.utc).isoformat()}
    return encode(unasked_hello() | echoed | envelope | {"payload": {"ok": True} | payload}, _write_array)


def _write_array(array: NDArray[Any]) -> Message:
    return {
        b"nd": True,
        b"type": array.dtype.str,
        b"kind": b"",
        b"shape": array.shape,
        b"data": array.tobytes(),
    }
