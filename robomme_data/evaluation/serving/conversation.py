"""`Conversation`, which recognises a client's protocol, and replies to each of its messages."""

import traceback

from robomme_data.core.errors import UsageError
from robomme_data.core.wording import format_excerpt
from robomme_data.evaluation.serving.fields import Message
from robomme_data.evaluation.serving.log import describe_error, logger
from robomme_data.evaluation.serving.protocols.challenge import ChallengeProtocol
from robomme_data.evaluation.serving.protocols.mme_vla import MmeVlaProtocol
from robomme_data.evaluation.serving.protocols.openpi import OpenpiProtocol
from robomme_data.evaluation.serving.protocols.protocol import EvaluatorProtocol, OpenpiStyleProtocol, Reply
from robomme_data.evaluation.serving.protocols.vla_eval import VlaEvalProtocol
from robomme_data.evaluation.serving.protocols.xpolicylab import XPolicyLabProtocol
from robomme_data.evaluation.serving.service import Service

# The first protocol that recognises a message answers it.
PROTOCOLS: tuple[type[EvaluatorProtocol], ...] = (
    XPolicyLabProtocol,
    VlaEvalProtocol,
    ChallengeProtocol,
    MmeVlaProtocol,
    OpenpiProtocol,
)


class Conversation:
    """The messages of one client. Any error in answering a message becomes a reply."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._protocol: EvaluatorProtocol | None = None
        self._has_greeted = False

    def greet(self) -> bytes:
        """Return the first message for a client that waits for the server to speak, as RoboMME's clients do.

        Those clients accept any map. But a silent client may also be a slow client of another protocol, so
        the map has the fields that each protocol needs.
        """
        self._has_greeted = True
        greeting: Message = {}
        for protocol_class in PROTOCOLS:
            greeting |= protocol_class.make_greeting_fields(self._service)
        return OpenpiStyleProtocol.encode_reply(greeting)

    def answer(self, message: Message | UsageError) -> list[Reply]:
        """Return the replies to a message, or to the error that decoding the message raised."""
        if isinstance(message, UsageError):
            return [self._answer_error(message, {})]

        is_first_message = self._protocol is None
        try:
            protocol = self._choose_protocol(message)
            reply = protocol.answer(message)
        except Exception as error:
            return [self._answer_error(error, message)]

        if protocol.server_speaks_first and not self._has_greeted:
            return [self.greet(), reply]
        if is_first_message and self._has_greeted and protocol.is_answered_by_greeting(message):
            return []
        return [reply]

    def is_abandoned(self, idle_seconds: float) -> bool:
        """Return whether a client that has sent no message for so long will send no more."""
        return self._protocol is not None and idle_seconds > self._protocol.max_idle_seconds

    def expect_no_close(self) -> None:
        """Let another client take the episode's stateful policy, since this one may leave without notice."""
        if self._protocol and self._protocol.episode:
            self._protocol.episode.policy.may_be_abandoned = True

    def close(self, error: UsageError | None = None) -> None:
        """End the client's episode. An `error` goes into the episode's record."""
        if self._protocol is None:
            return
        if error and self._protocol.episode:
            self._protocol.episode.summary.add_error(error)
        self._protocol.close()

    def _choose_protocol(self, message: Message) -> EvaluatorProtocol:
        # Only the protocols in openpi's style share messages, so any other is certain from its first message.
        if self._protocol and not isinstance(self._protocol, OpenpiStyleProtocol):
            return self._protocol

        protocol_class = _recognise_protocol(message)
        # MME-VLA asks for actions as openpi's client does. Unlike that client, it has sent a reset before.
        if protocol_class is OpenpiProtocol and isinstance(
            self._protocol, ChallengeProtocol | MmeVlaProtocol
        ):
            protocol_class = MmeVlaProtocol
        # MME-VLA's reset is the same as the challenge's, so one connection switches between the two.
        if not isinstance(self._protocol, protocol_class):
            self.close()
            self._protocol = protocol_class(self._service)
        return self._protocol

    def _answer_error(self, error: Exception, message: Message) -> Reply:
        cause = describe_error(error)
        warning = f"a request failed: {cause}"
        if not isinstance(error, UsageError):
            warning += "\n" + "".join(traceback.format_tb(error.__traceback__))
        logger.warning("%s", warning.rstrip())
        error.__traceback__ = None  # The traceback would keep the message, which may be large, in memory.
        if self._protocol is None:
            return cause
        return self._protocol.make_error_reply(cause, message)


def _recognise_protocol(message: Message) -> type[EvaluatorProtocol]:
    for protocol_class in PROTOCOLS:
        if protocol_class.recognises(message):
            return protocol_class
    names = ", ".join(protocol_class.name for protocol_class in PROTOCOLS)
    raise UsageError(f"a message with the keys {format_excerpt(list(message), 200)} is from none of: {names}")
