"""`rmbench_functions`: a policy for the evaluator of RoboTwin, and of RMBench before XPolicyLab.

That evaluator imports a policy module, and passes it the live environment, which holds the answer. The
functions here play the episode in that environment, and give the policy only samples.
"""

from collections.abc import Callable, Mapping
from typing import Any

from robomme_data.core import columns
from robomme_data.core.arguments import Flag, PathArgument, Unchecked, check_arguments
from robomme_data.core.episode import ROBOTWIN_CAMERAS
from robomme_data.core.errors import UsageError
from robomme_data.evaluation.policy import Policy
from robomme_data.evaluation.serving.episode_buffer import OBSERVER, THIRD_VIEW
from robomme_data.evaluation.serving.log import ServerLog, print_record
from robomme_data.evaluation.serving.served_episode import ServedEpisode
from robomme_data.evaluation.serving.service import Service, require_servable
from robomme_data.history.buffer import HistoryBuffer
from robomme_data.history.sampler import Sample

_PROTOCOL_NAME = "RMBench"
_CAMERA_COLUMN_PREFIXES = {
    "rgb": columns.IMAGE_PREFIX,
    "depth": columns.DEPTH_PREFIX,
    "intrinsic_cv": "observation.intrinsics.",
    "cam2world_gl": "observation.extrinsics.",
}
_POSE_COLUMNS = {
    "endpose": "observation.pose",
    "left_endpose": "observation.pose.left",
    "right_endpose": "observation.pose.right",
}


@check_arguments
def rmbench_functions(
    policy: Unchecked[Policy],
    buffer: Unchecked[HistoryBuffer],
    *,
    log: PathArgument | None = None,
    third_view_as_recorded: Flag = False,
    check_likeness: Flag = True,
) -> tuple[Callable[[Any], Any], Callable[[Any, Any, Any], None], Callable[[Any], None]]:
    """Return the three functions of a policy module for the evaluator of RMBench or RoboTwin.

    The policy gets only its samples. It sees neither the environment nor the evaluator's arguments.

    Args:
        policy: As for `serve`. All actions that it returns are played.
        buffer: The buffer from `windows.buffer()`. Each episode gets an empty copy.
        log: A JSON Lines file, to which a record of each episode is added.
        third_view_as_recorded: If the robot has no front camera, give the observer's as `cam_third_view`.
        check_likeness: As for `serve`.

    Returns:
        `get_model`, `eval` and `reset_model`, in this order.
    """
    require_servable(policy, buffer)
    server_log = ServerLog(buffer, log, print_record, oracle=False)
    service = Service(
        policy,
        buffer,
        server_log,
        third_view_as_recorded=third_view_as_recorded,
        check_likeness=check_likeness,
    )

    def get_model(evaluator_arguments: Any) -> _RmbenchModel:
        return _RmbenchModel(service)

    return get_model, _play_chunk, _RmbenchModel.reset


class _RmbenchModel:
    """The object that the evaluator treats as the model, and passes back to `eval` and `reset_model`."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self.episode = ServedEpisode(service, _PROTOCOL_NAME)

    def reset(self) -> None:
        """End the episode, and start the next."""
        self.episode.end()
        self.episode = ServedEpisode(self._service, _PROTOCOL_NAME)
        self._service.log.require_complete()


def _play_chunk(environment: Any, model: _RmbenchModel, observation: Mapping[str, Any]) -> None:
    """Play one chunk of actions. The observation after its last action comes with the next call."""
    episode = model.episode
    instruction = str(environment.get_instruction())
    _require_same_step(environment.take_action_cnt, episode)
    is_new_step = environment.take_action_cnt == episode.steps
    if is_new_step:
        episode.add_observation(_read_observation(observation, instruction, episode))

    for index, action in enumerate(episode.act()):
        if index > 0:
            episode.add_observation(_read_observation(environment.get_obs(), instruction, episode))
        environment.take_action(action.copy())
        if environment.eval_success or environment.take_action_cnt >= environment.step_lim:
            episode.summary.add_client_facts(vars(environment), "task_name")
            episode.summary.client["success"] = bool(environment.eval_success)
            model.reset()
            return


def _require_same_step(played_actions: int, episode: ServedEpisode) -> None:
    """Raise `UsageError` if the environment has played actions that the history does not know about."""
    # The environment is usually one step ahead of the history. If the policy failed in the last call, the
    # history has this step already. Either way, every observation but the first follows one action.
    issued_actions = episode.steps - 1 + len(episode.pending_actions)
    if played_actions not in (episode.steps, issued_actions):
        raise UsageError(
            f"the environment is at step {played_actions}, and the history at {episode.steps}. "
            "Call reset_model before each episode, and take no action outside eval"
        )


def _read_observation(content: Mapping[str, Any], instruction: str, episode: ServedEpisode) -> Sample:
    """Return the environment's observation under the keys of a sample."""
    poses = content.get("endpose", {})
    observation = {column: poses[key] for key, column in _POSE_COLUMNS.items() if key in poses}
    if "vector" in content["joint_action"]:
        observation[columns.STATE] = content["joint_action"]["vector"]

    cameras = content["observation"]
    if "third_view_rgb" in content:
        observation[columns.image(OBSERVER)] = content["third_view_rgb"]
        if "front_camera" not in cameras and episode.inputs.allow_as_third_view(is_surely_observer=True):
            observation[columns.image(THIRD_VIEW)] = content["third_view_rgb"]
    for robotwin_name, camera in cameras.items():
        name = ROBOTWIN_CAMERAS.get(robotwin_name, robotwin_name)
        for key, prefix in _CAMERA_COLUMN_PREFIXES.items():
            if key in camera:
                observation[prefix + name] = camera[key]

    observation[columns.TASK] = instruction
    return observation
