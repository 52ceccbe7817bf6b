"""A `Service` holds what all clients of one server share: the policy, its settings and the log."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from numpy.typing import ArrayLike

from robomme_data.core.errors import UsageError
from robomme_data.evaluation.serving.log import ServerLog, logger
from robomme_data.history.buffer import HistoryBuffer
from robomme_data.history.sampler import Sample

if TYPE_CHECKING:
    from robomme_data.evaluation.serving.served_episode import ServedEpisode

Policy = Callable[[Sample], ArrayLike]
_State = TypeVar("_State")


@dataclass
class Service:
    """The state that all episodes share. Only one thread uses it, so a policy need not be thread-safe.

    Attributes:
        policy: The user's function from a sample to actions.
        buffer: The buffer of which each episode gets an empty copy.
        log: Where the record of each episode goes.
        oracle: Whether the policy gets the subgoals that a client sends.
        third_view_as_recorded: Whether any client's third view may stand for the recorded one.
        running_episodes: The episodes that have started and have not ended.
    """

    policy: Policy
    buffer: HistoryBuffer
    log: ServerLog
    oracle: bool = False
    third_view_as_recorded: bool = False
    running_episodes: list["ServedEpisode"] = field(default_factory=list, init=False)
    _warnings: set[str] = field(default_factory=set, init=False)
    _shared_states: dict[type, Any] = field(default_factory=dict, init=False)

    @property
    def has_history(self) -> bool:
        """Whether the policy sees past steps."""
        return self.buffer.history is not None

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
    """Raise `UsageError` unless these are a function and a `HistoryBuffer`."""
    if not callable(policy):
        raise UsageError(f"a policy is a function from a sample to actions, not a {type(policy).__name__}")
    if not isinstance(buffer, HistoryBuffer):
        raise UsageError(f"buffer must be a HistoryBuffer, as from windows.buffer(), not {buffer!r}")
