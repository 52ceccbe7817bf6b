"""`plus_evaluation`: a policy for the evaluator of RoboMME-Plus, which runs in the policy's process.

The evaluator calls these methods of an `Evaluation`, and passes the answer in every `info`:

    start_episode(obs, info)    with the video demonstration and the first observation
    act(obs, info)              for one action, with the observation that it has passed already
    observe(obs, info)          after each action but the last
    end_episode(result)         always, even if the simulator failed before `start_episode`
"""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from robomme_data.core.arguments import Flag, PathArgument, Unchecked, check_arguments
from robomme_data.core.errors import DataError, UsageError
from robomme_data.evaluation.policy import Policy
from robomme_data.evaluation.serving.log import ServerLog, print_record
from robomme_data.evaluation.serving.protocols.robomme_observation import read_instruction, read_steps
from robomme_data.evaluation.serving.served_episode import (
    JOINT_ACTIONS,
    Actions,
    ServedEpisode,
    require_action_space,
)
from robomme_data.evaluation.serving.service import Service, require_servable
from robomme_data.history.buffer import HistoryBuffer
from robomme_data.history.sampler import Sample

_PROTOCOL_NAME = "RoboMME-Plus"
_SCRIPT_ADVICE = "Put your script in scripts/plus_eval/ of the RoboMME checkout, and run it from there"
_OPTIONS_BY_COLUMN = {
    "observation.depth.front": "include_front_depth",
    "observation.depth.wrist": "include_wrist_depth",
    "observation.extrinsics.front": "include_front_camera_extrinsic",
    "observation.extrinsics.wrist": "include_wrist_camera_extrinsic",
    "observation.intrinsics.front": "include_front_camera_intrinsic",
    "observation.intrinsics.wrist": "include_wrist_camera_intrinsic",
}
_RESULT_FACTS = ("benchmark", "dataset", "task", "episode", "trial_index", "status")


@check_arguments
def plus_evaluation(
    policy: Unchecked[Policy],
    buffer: Unchecked[HistoryBuffer],
    *,
    method: str = "robomme-data",
    oracle: Flag = False,
    check_likeness: Flag = True,
    log: PathArgument | None = None,
) -> type[Any]:
    """Return a subclass of RoboMME-Plus's `Evaluation` that plays a policy. It also runs `ood_test`.

    Call this in a script in `scripts/plus_eval/` of the RoboMME checkout. The policy gets only its samples.
    For MoveCube's second trial, it is reset and sees the video again, as at the start of a training episode.

    Args:
        policy: As for `serve`. All actions that it returns are played, one at a time.
        buffer: The buffer from `windows.buffer()`. Each episode gets an empty copy.
        method: The name under which the evaluator stores the results.
        oracle: Give the policy the evaluator's subgoals, which hold the answer. Each result then says so.
        check_likeness: As for `serve`.
        log: A JSON Lines file, to which a record of each episode is added.

    Returns:
        The class. Make it with the arguments of the evaluator's `common_parser`, and await its `run()`.
    """
    require_servable(policy, buffer)
    evaluator = _import_evaluator()
    server_log = ServerLog(buffer, log, print_record, oracle=oracle)
    service = Service(policy, buffer, server_log, oracle=oracle, check_likeness=check_likeness)
    require_action_space(service, _PROTOCOL_NAME, [JOINT_ACTIONS])

    extra_columns = buffer.robot.columns if buffer.robot else {}
    options = {option: True for column, option in _OPTIONS_BY_COLUMN.items() if column in extra_columns}
    attributes = {
        "method": method,
        "action_space": "joint_angle",
        "observation_options": options,
        "_service": service,
        "_evaluator": evaluator,
        # The evaluator records a digest of the file that defines the class. That should be the user's script.
        "__module__": "__main__",
    }
    return type("PolicyEvaluation", (_PlusCallbacks, evaluator.Evaluation), attributes)


def _import_evaluator() -> ModuleType:
    try:
        evaluator = import_module("evaluation")
    except ImportError as error:
        raise UsageError(f"cannot import RoboMME-Plus's evaluator ({error}). {_SCRIPT_ADVICE}") from error
    if not hasattr(evaluator, "Evaluation"):
        raise UsageError(f"{evaluator!r} is not RoboMME-Plus's evaluator. {_SCRIPT_ADVICE}")
    return evaluator


class _PlusCallbacks:
    """The methods that the evaluator calls. `plus_evaluation` joins them with the evaluator's base class."""

    _service: ClassVar[Service]
    _evaluator: ClassVar[Any]

    def __init__(self, args: Any) -> None:
        base_class: Any = super()
        base_class.__init__(args)
        self._served = ServedEpisode(self._service, _PROTOCOL_NAME)
        self._video: list[Sample] = []
        self._trial_index: object = None

    async def run(self) -> Any:
        """Run the evaluation. Raise `UsageError` first if the class is defined outside the checkout."""
        checkout = Path(self._evaluator.__file__).resolve().parents[2]  # It is scripts/plus_eval/*.py there.
        script = getattr(inspect.getmodule(type(self)), "__file__", "an interactive session")
        if not Path(script).is_relative_to(checkout):
            raise UsageError(f"{script} is outside {checkout}, which the evaluator refuses. {_SCRIPT_ADVICE}")
        results = await self._evaluator.Evaluation.run(self)
        self._service.log.require_complete()
        return results

    def configuration(self) -> dict[str, Any]:
        """Return the settings that the evaluator stores with the run."""
        return dict(self._service.log.settings)

    def start_episode(self, obs: Mapping[str, Any], info: Mapping[str, Any]) -> None:
        """Add the video demonstration and the first observation."""
        with self._stopping_at_wrong_settings():
            *self._video, first_observation = _read_steps(obs, info)
            self._trial_index = info.get("trial_index")
            self._start_trial(first_observation)

    def act(self, obs: Mapping[str, Any], info: Mapping[str, Any]) -> Actions:
        """Return the next action, of shape (8,). `obs` is not read, since it was added when it first came."""
        if self._service.oracle:
            simple = info.get("simple_subgoal_online") or ""
            self._served.set_subgoals(simple, grounded=info.get("grounded_subgoal_online") or "")
        with self._stopping_at_wrong_settings():
            return self._served.act_once().copy()

    def observe(self, obs: Mapping[str, Any], info: Mapping[str, Any]) -> None:
        """Add the observation that follows an action, or the first observation of another trial."""
        steps = _read_steps(obs, info)
        if len(steps) != 1:
            raise UsageError(f"{_PROTOCOL_NAME} sent {len(steps):,} observations for one action")
        (observation,) = steps
        trial_index = info.get("trial_index", self._trial_index)
        has_new_index = self._trial_index is not None and trial_index != self._trial_index
        self._trial_index = trial_index
        if has_new_index or info.get("trial_reset"):
            self._start_trial(observation)
        else:
            self._served.add_observation(observation)

    def end_episode(self, result: dict[str, Any]) -> None:
        """Write the episode's record. The evaluator saves `result` afterwards."""
        if self._service.oracle:
            result["oracle"] = True
        summary = self._served.summary
        summary.add_client_facts(result, *_RESULT_FACTS)
        if result["status"] == "error":
            summary.error = summary.error or str(result.get("error") or "the evaluation was interrupted")
        else:
            # A policy that raises the evaluator's `PolicyStop` has failed without an error.
            summary.error = ""
            summary.add_client_facts(result, "success")
        self._served.end()
        self._served = ServedEpisode(self._service, _PROTOCOL_NAME)
        self._video = []

    def _start_trial(self, first_observation: Sample) -> None:
        """Start with an empty memory. A second trial resets the scene, which no training episode does."""
        self._served.discard()
        self._served = ServedEpisode(self._service, _PROTOCOL_NAME)
        self._served.add_video(self._video)
        self._served.add_observation(first_observation)

    @contextmanager
    def _stopping_at_wrong_settings(self) -> Iterator[None]:
        """End the whole run if an episode is refused before its first action, as all later ones would be."""
        has_played = self._served.steps > 1
        try:
            self._service.log.require_complete()
            yield
        except (UsageError, DataError) as error:
            if has_played:
                raise
            raise self._evaluator.PolicyUnavailable(str(error)) from error


def _read_steps(obs: Mapping[str, Any], info: Mapping[str, Any]) -> list[Sample]:
    """Return the observations under the keys of a sample. Of `info`, they get the goal and the intrinsics."""
    return read_steps({**info, **obs}, read_instruction(info))
