"""`Service`, which has what all clients of one server share: the policy, its settings and the log."""

from typing import Any, Protocol, TypeVar

from robomme_data.core.errors import UsageError
from robomme_data.evaluation.policy import Policy, can_observe, require_policy
from robomme_data.evaluation.serving.log import ServerLog, logger
from robomme_data.evaluation.serving.policy_pool import PolicyPool
from robomme_data.history.buffer import HistoryBuffer
from robomme_data.history.playable import require_streamable

_State = TypeVar("_State")


class _RunningEpisode(Protocol):
    """What a service needs of a `ServedEpisode`."""

    def end(self) -> None: ...


class Service:
    """The state that all episodes share. Only one thread uses it, so a policy need not be thread-safe.

    `serve` describes the arguments.

    Attributes:
        policies: The user's policy and its forks.
        observes: Whether the policy has the method `observe`.
        buffer: The buffer of which each episode gets an empty copy.
        log: Where the record of each episode goes.
        running_episodes: The episodes that have started and have not ended.
        mismatch: The error that ends the run, once a first observation surely differs from training.
    """

    def __init__(
        self,
        policy: Policy,
        buffer: HistoryBuffer,
        log: ServerLog,
        *,
        oracle: bool = False,
        third_view_as_recorded: bool = False,
        check_likeness: bool = True,
    ) -> None:
        self.policies = PolicyPool(policy)
        self.observes = can_observe(policy)
        self.buffer = buffer
        self.log = log
        self.oracle = oracle
        self.third_view_as_recorded = third_view_as_recorded
        self.check_likeness = check_likeness
        self.running_episodes: list[_RunningEpisode] = []
        self.mismatch: UsageError | None = None
        self._warnings: set[str] = set()
        self._shared_states: dict[type, Any] = {}

    @property
    def has_memory(self) -> bool:
        """Whether the buffer has a history or the policy has a state, so that no step may come twice."""
        return self.buffer.history is not None or self.policies.is_stateful

    @property
    def sees_past_steps(self) -> bool:
        """Whether the policy gets steps at which it is not called, such as the video demonstration."""
        return self.buffer.history is not None or self.observes

    @property
    def memory_name(self) -> str:
        """The words by which an error refers to the memory."""
        return "a stateful policy" if self.buffer.history is None else "the history"

    def get_shared(self, state_class: type[_State]) -> _State:
        """Return this server's only instance of a class. A protocol keeps state there between connections."""
        if state_class not in self._shared_states:
            self._shared_states[state_class] = state_class()
        state: _State = self._shared_states[state_class]
        return state

    def warn_once(self, text: str) -> None:
        """Log a warning, unless an earlier episode has logged the same one."""
        if text not in self._warnings:
            self._warnings.add(text)
            logger.warning(text)

    def end_episodes(self) -> None:
        """End every running episode, which writes its record."""
        for episode in list(self.running_episodes):
            episode.end()


def require_servable(policy: object, buffer: object) -> None:
    """Raise `UsageError` unless these are a policy and a `HistoryBuffer` that can give it its inputs."""
    require_policy(policy)
    if not isinstance(buffer, HistoryBuffer):
        raise UsageError(f"buffer must be a HistoryBuffer, as from windows.buffer(), not {buffer!r}")
    if can_observe(policy):
        require_streamable(buffer.stride, buffer.pace)
