"""One client's messages: which protocol they speak, and a reply to each, whatever goes wrong."""

import traceback
from collections.abc import Callable

from robomme_data.core.errors import UsageError
from robomme_data.core.wording import excerpt
from robomme_data.evaluation.serving.log import logger
from robomme_data.evaluation.serving.messages import Message
from robomme_data.evaluation.serving.protocols import vla_eval, xpolicylab
from robomme_data.evaluation.serving.protocols.challenge import Challenge
from robomme_data.evaluation.serving.protocols.mme_vla import MmeVla
from robomme_data.evaluation.serving.protocols.openpi import Openpi
from robomme_data.evaluation.serving.protocols.protocol import OpenpiFraming, Protocol, Reply
from robomme_data.evaluation.serving.reconnects import Clients
from robomme_data.evaluation.serving.trial import Service, cause_of


class Conversation:
    def __init__(self, service: Service, clients: Clients) -> None:
        self._service = service
        self._starters: dict[type[Protocol], Callable[[], Protocol]] = {
            xpolicylab.XPolicyLab: lambda: xpolicylab.XPolicyLab(service, clients),
            vla_eval.VlaEval: lambda: vla_eval.VlaEval(service),
            Challenge: lambda: Challenge(service),
            MmeVla: lambda: MmeVla(service),
            Openpi: lambda: Openpi(service),
        }
        self._protocol: Protocol | None = None
        self._has_greeted = False

    def greeting(self) -> bytes:
        """For a client that waits for the server to speak, as RoboMME's do; any map will do for those.

        The client may only be slow, so this is also vla-eval's hello, and a frame that XPolicyLab ignores.
        """
        self._has_greeted = True
        return OpenpiFraming.reply(**vla_eval.hello(self._service, seq=1), **xpolicylab.unasked_hello())

    def answer(self, message: Message | UsageError) -> list[Reply]:
        """The replies to a message, or to the error that decoding it gave."""
        is_first = self._protocol is None
        try:
            if isinstance(message, UsageError):
                return [self._error(message, {})]
            protocol = self._protocol_of(message)
            reply = protocol.answer(message)
        except Exception as error:
            return [self._error(error, {} if isinstance(message, UsageError) else message)]
        if protocol.server_speaks_first and not self._has_greeted:
            return [self.greeting(), reply]
        is_answered = is_first and self._has_greeted and isinstance(protocol, vla_eval.VlaEval)
        return [] if is_answered and message["type"] == "hello" else [reply]

    def close(self, error: UsageError | None = None) -> None:
        """End the client's episode. An `error` goes into its record."""
        if error and self._protocol and self._protocol.trial:
            self._protocol.trial.note_error(error)
        if self._protocol:
            self._protocol.close()

    def _protocol_of(self, message: Message) -> Protocol:
        if self._protocol and not self._protocol.server_speaks_first:
            return self._protocol
        kind = next((kind for kind in self._starters if kind.recognises(message)), None)
        if kind is None:
            names = ", ".join(kind.name for kind in self._starters)
            raise UsageError(
                f"a message with the keys {excerpt(list(message), 200)} is from none of: {names}"
            )
        if kind is Openpi and isinstance(self._protocol, Challenge | MmeVla):
            kind = MmeVla  # it asks for actions as openpi's client does, but it has sent a reset first
        if not isinstance(self._protocol, kind):  # RoboMME's two share their reset, so they may take turns
            self.close()
            self._protocol = self._starters[kind]()
        return self._protocol

    def _error(self, error: Exception, message: Message) -> Reply:
        cause = cause_of(error)
        where = "" if isinstance(error, UsageError) else "".join(traceback.format_tb(error.__traceback__))
        logger.warning("%s", f"a request failed: {cause}\n{where}".rstrip())
        error.__traceback__ = None  # its frames hold the message
        return self._protocol.error(cause, message) if self._protocol else cause
