"""Clients written from the facts of each protocol, which can also misbehave."""

import uuid
from contextlib import contextmanager

import msgpack
import numpy as np
from websockets.sync.client import connect


def openpi_array(array):
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


def msgpack_numpy_array(array):
    return {
        b"nd": True,
        b"type": array.dtype.str,
        b"kind": b"",
        b"shape": array.shape,
        b"data": array.tobytes(),
    }


def vla_eval_array(array):
    return {"__ndarray__": True, "data": array.tobytes(), "dtype": array.dtype.str, "shape": array.shape}


class RefusedError(Exception):
    pass


class Client:
    def __init__(self, socket, write_array):
        self.socket, self._write_array = socket, write_array

    def send(self, message):
        self.socket.send(msgpack.packb(message, default=self._write_array))

    def receive(self):
        if isinstance(reply := self.socket.recv(30), str):
            raise RefusedError(reply)
        return msgpack.unpackb(reply, object_hook=self._read_array)

    def ask(self, message):
        self.send(message)
        return self.receive()

    def _read_array(self, content):
        if content.keys() != self._write_array(np.zeros(0)).keys():
            return content
        values = {key if isinstance(key, str) else key.decode(): value for key, value in content.items()}
        return np.frombuffer(values["data"], values.get("dtype") or values["type"]).reshape(values["shape"])

    def xpolicylab(self, kind, message_id=None, step=0, evaluation_id="run", **payload):
        envelope = {
            "message_id": message_id or str(uuid.uuid4()),
            "evaluation_id": evaluation_id,
            "step": step,
        }
        reply = self.ask(envelope | {"message_type": kind, "trial_id": "swap_T-run", "payload": payload})
        assert reply["message_id"] == envelope["message_id"]
        if reply["message_type"] == "error":
            raise RefusedError(f"{reply['payload']['code']}: {reply['payload']['message']}")
        return reply["payload"]

    def call(self, function, obs=None, **envelope):
        return self.xpolicylab("call", func_name=function, obs=obs, **envelope).get("result")

    def vla_eval(self, kind, seq, payload):
        self.send({"type": kind, "seq": seq, "payload": payload, "timestamp": 0.0})
        if kind.startswith("episode"):
            return None
        reply = self.receive()
        assert reply["seq"] == seq
        if reply["type"] == "error":
            raise RefusedError(reply["payload"]["error"])
        return reply["payload"]


@contextmanager
def connected(server, write_array=openpi_array, *, reset=True, **options):
    with connect(server.url, max_size=None, compression=None, **options) as socket:
        client = Client(socket, write_array)
        if write_array is openpi_array and reset:
            client.send({"reset": True})  # ahead of the greeting, which spares the server its wait
            assert isinstance(client.receive(), dict)
            assert client.receive() == {"reset_finished": True}
        yield client


def first_request(episode):
    return episode.robomme(with_video=True) | {"task_goal": [episode.task, "find it"], "is_first_step": True}


def next_request(episode, actions):
    """None once the episode is over."""
    steps = []
    for action in actions:
        episode.take(action)
        if episode.is_over:
            return None
        steps.append(episode.robomme())
    lists = {key: [step[key][0] for step in steps] for key in steps[0]}
    return lists | {"task_goal": [episode.task], "is_first_step": False}


def play_challenge(client, episode):
    request = first_request(episode)
    while request:
        request = next_request(episode, client.ask(request)["actions"])


def mme_vla_messages(request):
    """The two that say what a request of the challenge says."""
    joints, fingers = np.stack(request["joint_state_list"]), np.stack(request["gripper_state_list"])
    states, frames = np.hstack([joints, fingers[:, :1]]).astype("f4"), np.stack(request["front_rgb_list"])
    start = len(states) - 1 if request["is_first_step"] else 0
    return {"add_buffer": True, "images": frames[:, None], "state": states, "exec_start_idx": start}, {
        "observation/image": frames[-1],
        "observation/wrist_image": request["wrist_rgb_list"][-1],
        "observation/state": states[-1],
        "prompt": request["task_goal"][0],
    }


def play_mme_vla(client, episode):
    request = first_request(episode)
    while request:
        history, inference = mme_vla_messages(request)
        assert client.ask(history)["add_buffer_finished"]
        request = next_request(episode, client.ask(inference)["actions"][:16])


def play_xpolicylab(client, *episodes):
    client.xpolicylab("reset")
    chunks = {}
    while running := [episode for episode in episodes if not episode.is_over]:
        client.call("update_obs_batch", [episode.xpolicylab() for episode in running])
        if not chunks.get(running[0].index):
            indices = [episode.index for episode in running]
            chunks = dict(zip(indices, client.call("get_action_batch", indices), strict=True))
        for episode in running:
            episode.take_parts(chunks[episode.index].pop(0))
