"""The port, the limits, damaged messages, the log and the command."""

import base64
import http.client
import inspect
import json
import pickle
import random
import signal
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import msgpack
import numpy as np
import pytest
from websockets.sync.client import connect

from robomme_data import DataError, FrameSamp, HistoryBuffer, UsageError, serve
from robomme_data.evaluation.serving import messages
from robomme_data.evaluation.serving.conversation import Conversation
from robomme_data.evaluation.serving.log import ServerLog
from robomme_data.evaluation.serving.service import Service
from robomme_data.history.first_observations import remove_first_observations
from tests.evaluation.serving import clients
from tests.evaluation.serving.clients import RefusedError, connected
from tests.evaluation.serving.replay import Replay, serving
from tests.fixtures.recording import encoded
from tests.running import COMMAND, run_command


@pytest.fixture
def replay(datasets):
    return Replay(datasets.robomme, FrameSamp(4))


def request(server, method, path, message=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)
    connection.request(
        method, path, message and msgpack.packb(message, default=clients.openpi_array), headers
    )
    with connection.getresponse() as response:
        return response.status, response.read()


def test_it_listens_on_loopback_unless_told_otherwise():
    from robomme_data.cli.serve import serve as command

    for function in (serve, command):
        parameters = inspect.signature(function).parameters
        assert (parameters["host"].default, parameters["port"].default) == ("127.0.0.1", 8001)


def test_a_silent_client_is_greeted_in_words_that_every_client_takes(replay):
    with serving(replay.policy, replay.buffer) as server, connected(server, clients.vla_eval_array) as client:
        assert {"type": "hello", "message_type": "hello_ack"}.items() <= client.receive().items()
        client.send({"type": "hello", "seq": 1, "payload": {}})  # the greeting was its answer
        with pytest.raises(RefusedError, match="before episode_start"):
            client.vla_eval("observation", 2, {})


def test_http_and_the_api_key(replay):
    key = {"Authorization": "Api-Key secret"}
    first = clients.first_request(*replay.start(0))
    with serving(replay.policy, replay.buffer, api_key="secret") as server:
        assert request(server, "GET", "/healthz") == (200, b"OK\n")
        assert request(server, "GET", "/metadata", Authorization="Api-Key wrong")[0] == 401
        assert request(server, "POST", "/reset")[0] == 401
        assert request(server, "POST", "/reset", **key)[0] == 200
        assert request(server, "POST", "/infer", first, **key)[0] == 200
        assert request(server, "POST", "/infer", {"front_rgb_list": 1}, **key)[0] == 500
        assert request(server, "POST", "/infer", **key, **{"Content-Length": str(10**12)})[0] == 413
        with pytest.raises(Exception, match="401"), connected(server):
            pass
        password = {"Authorization": f"Basic {base64.b64encode(b'anyone:secret').decode()}"}
        for headers in (key, password):
            with connected(server, additional_headers=headers) as client:
                client.ask(first)
    assert replay.calls == 3


def test_limits_on_connections_and_message_size(replay, monkeypatch):
    monkeypatch.setattr("robomme_data.evaluation.serving.server.MAX_CONNECTIONS", 2)
    monkeypatch.setattr("robomme_data.evaluation.serving.websocket.MAX_MESSAGE_BYTES", 500_000)
    with (
        serving(replay.policy, replay.buffer) as server,
        connected(server) as first,
        connected(server) as second,
    ):
        with pytest.raises(Exception, match="503"), connected(server):
            pass
        with pytest.raises(Exception, match="1009"):
            second.ask({"front_rgb_list": bytes(600_000)})
        content = msgpack.packb(clients.first_request(*replay.start(0)), default=clients.openpi_array)
        first.socket.send([content[:1000], content[1000:]])  # in fragments
        assert first.receive()["actions"].shape == (5, 8)


@pytest.mark.slow
def test_pings_are_answered_while_the_policy_works(replay):
    started, ponged = threading.Event(), threading.Event()

    def policy(sample):
        started.set()
        assert ponged.wait(30)
        return replay.policy(sample)

    with serving(policy, replay.buffer) as server, connected(server) as client:
        client.send(clients.first_request(*replay.start(0)))
        assert started.wait(30)
        assert client.socket.ping().wait(20)
        ponged.set()
        assert "actions" in client.receive()


@pytest.mark.parametrize(
    ("actions", "cause"),
    [(np.zeros((3, 7)), r"shape \(n, 8\)"), (np.full((3, 8), np.nan), "NaN"), (None, "None")],
)
def test_wrong_actions_are_an_error_reply(replay, actions, cause):
    with (
        serving(lambda sample: actions, replay.buffer) as server,
        connected(server) as client,
        pytest.raises(RefusedError, match=cause),
    ):
        client.ask(clients.first_request(*replay.start(0)))


class Touch:
    def __reduce__(self):
        return Path("unpickled").touch, ()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            {b"nd": True, b"kind": b"O", b"type": "|O", b"shape": [1], b"data": pickle.dumps(Touch())},
            "not '|O'",
        ),
        ({b"__ndarray__": True, b"dtype": "<f4", b"shape": [9999, 9999], b"data": b""}, "exactly"),
        ({"__ndarray__": True, "dtype": "|u1", "shape": [-1], "data": b"1"}, "cannot have the shape"),
        ({"__ndarray__": True, "dtype": "|u1", "shape": [5000, 1, 3], "data": bytes(15_000)}, "4096 pixels"),
        ({"__image__": True, "data": encoded(np.zeros((1, 5000, 3), np.uint8), "PNG")}, "4096 pixels"),
        ([0] * 20_001, "past a limit"),
        ([[None] * 20_000] * 101, "more than 2,000,000 values"),
    ],
    ids=range(7),
)
def test_what_the_decoder_refuses(content, cause):
    with pytest.raises(UsageError, match=cause):
        messages.decode(msgpack.packb({"value": content}))
    assert not Path("unpickled").exists()


def test_the_decoder_refuses_too_many_pixels_before_it_decodes_any(monkeypatch):
    monkeypatch.setattr("robomme_data.core.media.images.decode", lambda *_: 1 / 0)
    image = {"__image__": True, "data": encoded(np.zeros((4096, 4096), bool), "PNG")}
    with pytest.raises(UsageError, match="the limit is 2"):
        messages.decode(msgpack.packb({"video_history": [image] * 100}))


@pytest.mark.slow
def test_the_decoder_gives_a_map_or_a_cause_for_any_damage():
    generator, frame = random.Random(0), np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    values = [
        write(frame) for write in (clients.openpi_array, clients.msgpack_numpy_array, clients.vla_eval_array)
    ]
    values += [{"__image__": True, "data": encoded(frame, kind)} for kind in ("PNG", "JPEG")]
    values += [{b"nd": False, b"type": "<f4", b"data": bytes(4)}, {b"__npgeneric__": True, b"data": 1}]
    refused = 0
    for _ in range(6000):
        content = bytearray(msgpack.packb({"value": generator.choice(values)}))
        for _ in range(generator.randint(1, 3)):
            at = generator.randrange(len(content))
            content[at : at + generator.choice([0, 1, 1, 1, 4])] = generator.randbytes(1)
        try:
            assert isinstance(messages.decode(content), dict)
        except UsageError:
            refused += 1
    assert 1000 < refused < 6000


def damaged(value, generator):
    """With one value somewhere in it replaced or removed."""
    if isinstance(value, dict) and value and generator.random() < 0.9:
        key = generator.choice(list(value))
        rest = {other: value[other] for other in value if other != key}
        return rest if generator.random() < 0.15 else rest | {key: damaged(value[key], generator)}
    if isinstance(value, list) and value and generator.random() < 0.7:
        return [*value[:-1], damaged(value[-1], generator)]
    return generator.choice(
        [None, -1, 1.5, True, "x", b"x", [], [[1], 2], {}, {1: 2}, np.zeros((2, 2)), np.zeros(3)]
    )


@pytest.mark.slow
def test_damaged_requests_get_a_cause_and_the_server_goes_on(datasets, replay, caplog):
    generator = random.Random(0)
    first = clients.first_request(*replay.start(0))
    step = Replay(datasets.robotwin, None).start(0)[0].xpolicylab()
    images = {"agentview": first["front_rgb_list"][0], "wrist": first["front_rgb_list"][0]}
    payload = {"images": images, "states": np.zeros(8), "video_history": first["front_rgb_list"]}
    payload["task_description"] = "find it"
    call = {"message_type": "call", "message_id": "1", "evaluation_id": "", "step": 0}
    conversations = [
        [first],
        list(clients.mme_vla_messages(first)),
        [
            {"type": "episode_start", "seq": 1, "payload": {"task": {"seed": 1}}},
            {"type": "observation", "seq": 2, "payload": payload},
        ],
        [
            call | {"payload": {"func_name": "update_obs_batch", "obs": [step]}},
            call | {"message_id": "2", "payload": {"func_name": "get_action_batch", "obs": [0]}},
        ],
    ]
    buffer = HistoryBuffer(FrameSamp(2), 20)
    log = ServerLog(buffer, None, json.dumps, oracle=True)
    service = Service(lambda sample: [sample["observation.state"]], buffer, log, oracle=True)
    for _ in range(800):
        conversation = Conversation(service)
        for message in generator.choice(conversations):
            sent = damaged(message, generator) if generator.random() < 0.6 else message
            if isinstance(sent, dict):
                conversation.answer(sent)
        service.end_episodes()
    failures = [each.getMessage() for each in caplog.records if "failed" in each.getMessage()]
    assert len(failures) > 250
    assert not [text for text in failures if 'File "' in text][:1]  # only an unforeseen error has a stack

    with serving(replay.policy, replay.buffer) as server:
        for content in (b"\xc1", "text", msgpack.packb({"method": "shutdown"})):
            with connect(server.url) as socket:
                socket.send(content)
                while not isinstance(socket.recv(30), str):  # a slow client is greeted first
                    pass
        with connected(server) as client:
            clients.play_challenge(client, *replay.start(0))


def test_a_reset_frees_the_frames(replay, monkeypatch):
    buffers = []
    push = type(replay.buffer).push

    def noting(buffer, *arguments):
        buffers.append(weakref.ref(buffer))
        push(buffer, *arguments)

    monkeypatch.setattr(type(replay.buffer), "push", noting)
    with serving(replay.policy, replay.buffer) as server, connected(server) as client:
        clients.play_challenge(client, *replay.start(0))
        assert buffers[0]() is not None
        client.ask({"reset": True})
        assert buffers[0]() is None


def test_the_log_never_adds_to_another_file(replay):
    Path("notes.txt").write_text("mine")
    stop = threading.Event()
    stop.set()
    with pytest.raises(DataError, match="is not a log"):
        serve(replay.policy, replay.buffer, port=0, log="notes.txt", stop=stop)
    assert Path("notes.txt").read_text() == "mine"


def test_the_log_may_be_in_the_home_folder(replay, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    with serving(replay.policy, replay.buffer, log="~/log.jsonl"):
        pass
    assert json.loads((tmp_path / "home/log.jsonl").read_text())["event"] == "start"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"port": 70_000}, "port must be at most 65535"),
        ({"port": -1}, "port must be a whole number"),
        ({"host": ""}, "host must be an address"),
        ({"api_key": ""}, "API key must be a text"),
        ({"oracle": "no"}, "oracle must be True or False"),
        ({"log": 3}, "log must be a path"),
    ],
)
def test_a_wrong_argument(options, cause):
    stop = threading.Event()
    stop.set()
    with pytest.raises(UsageError, match=cause):
        serve(print, HistoryBuffer(None, 20), **{"port": 0, "stop": stop} | options)


def test_the_server_stops_when_a_record_is_lost(replay):
    def spoil_the_log(record):
        if record["event"] != "start":
            return
        Path("log.jsonl").unlink()
        Path("log.jsonl").mkdir()
        address = SimpleNamespace(port=record["port"])
        first = clients.first_request(*replay.start(0))
        threading.Thread(target=play, args=(address, first), daemon=True).start()

    def play(address, first):
        request(address, "POST", "/infer", first)
        with suppress(OSError, http.client.HTTPException):  # the server may stop before it replies
            request(address, "POST", "/reset")

    stop = threading.Event()
    timer = threading.Timer(60, stop.set)
    timer.start()
    with pytest.raises(DataError, match="a record could not be written"):
        serve(replay.policy, replay.buffer, port=0, log="log.jsonl", report=spoil_the_log, stop=stop)
    timer.cancel()
    assert not stop.is_set()


def test_a_record_that_was_cut_short_does_not_spoil_the_next(replay):
    Path("log.jsonl").write_text('{"tool": "robomme-data", "event": "epi')
    with serving(replay.policy, replay.buffer, log="log.jsonl"):
        pass
    assert json.loads(Path("log.jsonl").read_text().splitlines()[1])["event"] == "start"


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)])
def test_the_command(replay, datasets, stop_signal):
    Path("still.py").write_text("def act(sample):\n    return [sample['observation.state']] * 3\n")
    Path("buffer.json").write_text(replay.buffer.to_json())
    words = ["serve", "still:act", "--buffer", "buffer.json", "--port", "0", "--json", "--log", "log.jsonl"]
    words += ["--no-past-states", "--third-view-as-recorded"]
    with subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE, text=True) as process:
        try:
            start = json.loads(process.stdout.readline())
            assert start["host"] == "127.0.0.1"
            with connected(type("Server", (), {"url": f"ws://127.0.0.1:{start['port']}"})) as client:
                assert client.ask(clients.first_request(*replay.start(0)))["actions"].shape == (3, 8)
                process.send_signal(stop_signal)
                assert process.wait(30) == 128 + stop_signal
        finally:
            process.kill()
    _, episode = map(json.loads, Path("log.jsonl").read_text().splitlines())
    assert (episode["steps"], episode["video_steps"], episode["calls"]) == (1, 4, 1)
    replay.buffer.past_states = False
    assert episode["buffer"] == remove_first_observations(json.loads(replay.buffer.to_json()))
    assert episode["datasets"] == replay.buffer.robot.datasets != {}
    assert set(episode["policy_ms"]) == set(episode["buffer_ms"]) == {"mean", "median", "max"}


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        ("json:dumps", 2, "--buffer FILE is needed"),
        ("json --buffer good.json", 2, "is not MODULE:FUNCTION"),
        ("no_such_module:act --buffer good.json", 2, "cannot import"),
        ("json:act --buffer good.json", 2, "has no attribute"),
        ("json:dumps --buffer bad.json", 1, "bad.json: this is not a buffer's JSON"),
        ("json:dumps --buffer missing.json", 1, "missing.json: cannot be read (No such file"),
    ],
)
def test_a_wrong_call(replay, words, code, cause, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("good.json").write_text(replay.buffer.to_json())
    Path("bad.json").write_text("{}")
    assert cause in run_command("serve", *words.split(), "--port", "0", expect=code).stderr
