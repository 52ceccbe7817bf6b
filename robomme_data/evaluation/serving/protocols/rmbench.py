"""RMBench's evaluator, which imports a policy module and hands it the live environment. That stops here."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from robomme_data.core import columns
from robomme_data.core.episode import ROBOTWIN_CAMERAS
from robomme_data.core.errors import UsageError, true_or_false
from robomme_data.evaluation.serving.log import Log, print_record
from robomme_data.evaluation.serving.trial import (
    OBSERVER,
    THIRD_VIEW,
    Policy,
    Service,
    Trial,
    require_servable,
)
from robomme_data.history.buffer import HistoryBuffer
from robomme_data.history.sampler import Sample

_CAMERA_COLUMNS = {
    "rgb": columns.IMAGE_PREFIX,
    "depth": columns.DEPTH_PREFIX,
    "intrinsic_cv": "observation.intrinsics.",
    "cam2world_gl": "observation.extrinsics.",
}
_POSES = {"endpose": "", "left_endpose": ".left", "right_endpose": ".right"}


def rmbench_functions(
    policy: Policy,
    buffer: HistoryBuffer,
    *,
    log: str | Path | None = None,
    third_view_as_recorded: bool = False,
) -> tuple[Callable[[Any], Any], Callable[[Any, Any, Any], None], Callable[[Any], None]]:
    """The `get_model`, `eval` and `reset_model` of a policy module for RMBench or RoboTwin.

    The policy gets only its samples: neither the environment nor the evaluator's arguments.

    Args:
        policy: Takes a sample without targets, and returns (n, D) actions. All n are played.
        buffer: As from `windows.buffer()`. It is copied, and not changed.
        log: A JSON Lines file, to which a record of each episode is added.
        third_view_as_recorded: Where the robot has no front camera, give the observer's as `cam_third_view`.
    """
    require_servable(policy, buffer)
    third_view_as_recorded = true_or_false("third_view_as_recorded", third_view_as_recorded)
    records = Log(buffer, log, print_record, oracle=False)
    service = Service(policy, buffer, records, oracle=False, third_view_as_recorded=third_view_as_recorded)
    return lambda arguments: _Model(service), _eval, _Model.reset


class _Model:
    def __init__(self, service: Service) -> None:
        self._service = service
        self.trial = Trial(service, "RMBench")

    def reset(self) -> None:
        self.trial.end()
        self.trial = Trial(self._service, "RMBench")
        self._service.log.require_whole()


def _eval(environment: Any, model: _Model, observation: Mapping[str, Any]) -> None:
    """Play one chunk. The evaluator itself reads the observation after its last action."""
    trial, instruction = model.trial, str(environment.get_instruction())
    if environment.take_action_cnt not in (trial.steps, trial.steps - 1 + len(trial.unanswered)):
        raise UsageError(
            f"the environment is at step {environment.take_action_cnt}, and the history at {trial.steps}. "
            "Call reset_model before each episode, and take no action outside eval"
        )
    if environment.take_action_cnt == trial.steps:
        trial.observe(_observation(observation, instruction, trial))
    for played, action in enumerate(trial.act()):
        if played:
            trial.observe(_observation(environment.get_obs(), instruction, trial))
        environment.take_action(action.copy())
        if environment.eval_success or environment.take_action_cnt >= environment.step_lim:
            trial.note(vars(environment), "task_name")
            trial.note({"success": bool(environment.eval_success)}, "success")
            model.reset()
            return


def _observation(content: Mapping[str, Any], instruction: str, trial: Trial) -> Sample:
    poses = content.get("endpose", {})
    observation = {f"observation.pose{suffix}": poses[key] for key, suffix in _POSES.items() if key in poses}
    if "vector" in content["joint_action"]:
        observation[columns.STATE] = content["joint_action"]["vector"]
    if "third_view_rgb" in content:
        observation[columns.image(OBSERVER)] = content["third_view_rgb"]
        if "front_camera" not in content["observation"] and trial.accepts_as_third_view(is_observer=True):
            observation[columns.image(THIRD_VIEW)] = content["third_view_rgb"]
    for name, camera in content["observation"].items():
        for key in camera.keys() & _CAMERA_COLUMNS:
            observation[_CAMERA_COLUMNS[key] + ROBOTWIN_CAMERAS.get(name, name)] = camera[key]
    return observation | {columns.TASK: instruction}
