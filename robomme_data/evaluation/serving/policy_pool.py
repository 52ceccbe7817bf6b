"""`PolicyPool` and `EpisodePolicy`, which keep two running episodes from sharing a policy's state."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from robomme_data.core.errors import UsageError
from robomme_data.evaluation.policy import (
    Policy,
    PolicyResult,
    is_stateful,
    read_result,
    read_subtask_start,
    reset_policy,
)
from robomme_data.evaluation.serving.log import describe_error
from robomme_data.history.sampler import Sample

_FORK_ADVICE = (
    "To run several episodes at once, give the policy a method fork() that returns a new policy with the "
    "same model"
)


class PolicyPool:
    """The user's policy and its forks. Each running episode borrows one of them."""

    def __init__(self, policy: Policy) -> None:
        self.is_stateful = is_stateful(policy)
        self._original = policy
        self._idle = [policy]
        self._lent: dict[EpisodePolicy, Policy] = {}

    def lend(self, borrower: "EpisodePolicy") -> Policy:
        """Return a policy whose state no other episode uses, or raise `UsageError`."""
        if not self.is_stateful:
            return self._original
        if self._idle:
            policy = self._idle.pop()
        elif hasattr(self._original, "fork"):
            policy = self._check_fork(self._original.fork())
        else:
            policy = self._take_from_abandoned_episode()
        self._lent[borrower] = policy
        return policy

    def take_back(self, borrower: "EpisodePolicy") -> None:
        """Make the borrower's policy available for a later episode."""
        if borrower in self._lent:
            self._idle.append(self._lent.pop(borrower))

    def _check_fork(self, fork: Any) -> Policy:
        if not (callable(fork) and is_stateful(fork)):
            raise UsageError(f"fork() must return a stateful policy, not a {type(fork).__name__}")
        if any(fork is lent for lent in self._lent.values()):
            raise UsageError("fork() returned a policy that is in use. It must return a new one")
        policy: Policy = fork
        return policy

    def _take_from_abandoned_episode(self) -> Policy:
        (borrower,) = self._lent  # Without forks, there is only one policy to lend.
        if not borrower.may_be_abandoned:
            raise UsageError(f"the policy has a state, and another episode is using it. {_FORK_ADVICE}")
        borrower.lost_state_cause = f"another client has started an episode. {_FORK_ADVICE}"
        return self._lent.pop(borrower)


class EpisodePolicy:
    """The policy of one episode. It refuses to go on once the policy's state may be wrong.

    Attributes:
        may_be_abandoned: Whether the client may have left without ending the episode. A new episode can then
            take the policy.
        lost_state_cause: Why the policy's state no longer fits the episode. It is empty while the state fits.
    """

    def __init__(self, pool: PolicyPool) -> None:
        self.may_be_abandoned = False
        self.lost_state_cause = ""
        self._pool = pool
        self._policy: Any = None

    def require_ready(self) -> None:
        """Borrow and reset a policy at the first call. Raise `UsageError` if its state was lost since."""
        if self.lost_state_cause:
            raise UsageError(f"the policy's state for this episode is lost: {self.lost_state_cause}")
        if self._policy is None:
            self._policy = self._pool.lend(self)
            with self.guarding_state():
                reset_policy(self._policy)

    def observe(self, sample: Sample) -> bool | None:
        """Show the policy a step. Return whether it starts a subtask, or None if the policy did not say."""
        return read_subtask_start(self._policy.observe(sample))

    def call(self, sample: Sample) -> PolicyResult:
        """Ask the policy for actions."""
        return read_result(self._policy(sample))

    def release(self) -> None:
        """Return the policy to the pool."""
        self._pool.take_back(self)
        if self._pool.is_stateful:
            self.lost_state_cause = "the episode has ended"

    @contextmanager
    def guarding_state(self) -> Iterator[None]:
        """Count the state as lost if the block fails, since the policy may have missed a step or seen it."""
        try:
            yield
        except Exception as error:
            if self._pool.is_stateful:
                self.lost_state_cause = f"an earlier step failed ({describe_error(error)})"
            raise
