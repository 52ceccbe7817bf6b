"""With a normalised buffer, the policy gets the inputs of training, and the robot gets its own actions."""

from robomme_data import FrameSamp, HistoryBuffer
from tests.evaluation.serving import clients
from tests.evaluation.serving.clients import connected
from tests.evaluation.serving.replay import serving
from tests.evaluation.serving.test_replay import robomme_replay


def test_a_served_policy_gets_normalised_inputs_and_no_future(datasets):
    replay = robomme_replay(datasets, FrameSamp(4), relative_actions=True, pad_to=12, future=[2], chunk=20)
    replay.windows = replay.windows.normalized("quantiles")
    replay.unexpected |= {key for key in replay.windows[0] if key.startswith("future.")}
    buffer = HistoryBuffer.from_json(replay.windows.buffer().to_json())
    # The policy compares its inputs with the windows, and the episode checks each action.
    with serving(replay.policy, buffer) as server, connected(server) as client:
        clients.play_challenge(client, *replay.start(1))
    assert (replay.calls, server.episodes[0]["steps"]) == (2, 21)
