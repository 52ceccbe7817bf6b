"""The requests from one address over HTTP. They carry no id, so only their frames show a second evaluator."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Pixels
from robomme_data.core.errors import UsageError
from robomme_data.evaluation.serving.conversation import Conversation
from robomme_data.evaluation.serving.messages import Message
from robomme_data.evaluation.serving.protocols.protocol import Reply

Thumbnail = NDArray[np.int16]

_KEPT_EPISODES = 8
_CHECKED_REQUESTS = 16  # of an episode. By then, an evaluator that still runs has been heard again
_THUMBNAIL_SIDE = 64
_MARGIN = 2  # one difference between frames is clearly larger than another, if by this factor


class HttpClient:
    """Refuses a request that continues an earlier episode, and would enter the history of the latest."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._ends: deque[Thumbnail] = deque(maxlen=_KEPT_EPISODES)  # the last frames of earlier episodes
        self._latest: list[Thumbnail] = []  # the last two frames of this episode's execution
        self._requests = 0  # in this episode
        self._reply: Reply = None

    def answer(self, message: Message | UsageError) -> Reply:
        if isinstance(message, UsageError):
            return self._conversation.answer(message)[-1]
        frames = _front_frames(message)
        is_first = message.get("is_first_step") is True
        if frames and not is_first and self._continues_another(frames):
            error = UsageError(
                "this request continues another episode than the latest one from its address, so two "
                "evaluators seem to share the address. Run them with --transport websocket"
            )
            self._conversation.close(error)  # it may hold steps of the other evaluator already
            return self._conversation.answer(error)[-1]
        reply = self._conversation.answer(message)[-1]
        is_accepted = isinstance(reply, bytes)
        if frames and is_accepted and reply is not self._reply:  # a repeat gets the very same reply
            self._remember(frames, is_first=is_first)
            self._reply = reply
        return reply

    def close(self) -> None:
        self._conversation.close()

    def _remember(self, frames: list[Pixels], *, is_first: bool) -> None:
        if is_first:
            self._ends.extend(self._latest[-1:])
            self._latest = [_thumbnail(frames[-1])]
            self._requests = 1
        else:
            self._requests += 1
            self._latest = [*self._latest, *map(_thumbnail, frames[-2:])][-2:]

    def _continues_another(self, frames: list[Pixels]) -> bool:
        """Whether the frames jump away from this episode, and back to where an earlier one stopped."""
        if not self._ends or self._requests > _CHECKED_REQUESTS:
            return False
        if np.array_equal(self._latest[-1], _thumbnail(frames[-1])):
            return False  # it may be the latest request again, which jumps back too
        new = [_thumbnail(frame) for frame in frames[:2]]
        jump = _difference(self._latest[-1], new[0])
        if len(self._latest) > 1:  # a moving robot may pass through the pose in which an earlier one stopped
            usual_step = max(_difference(*self._latest), _difference(new[0], new[-1]))
            if jump <= _MARGIN * usual_step:
                return False
        return any(_MARGIN * _difference(end, new[0]) < jump for end in self._ends)


def _front_frames(message: Message) -> list[Pixels]:
    """Return a request's front frames. Damaged ones are left for the protocol to refuse."""
    frames = message.get("front_rgb_list")
    if not isinstance(frames, list):
        return []
    arrays = [frame for frame in frames if isinstance(frame, np.ndarray) and frame.dtype == np.uint8]
    return [frame for frame in arrays if frame.shape[2:] == (3,) and frame.size]


def _thumbnail(frame: Pixels) -> Thumbnail:
    rows, columns = (np.arange(_THUMBNAIL_SIDE) * side // _THUMBNAIL_SIDE for side in frame.shape[:2])
    return np.array(frame[rows][:, columns], np.int16)


def _difference(frame: Thumbnail, other: Thumbnail) -> float:
    return float(np.abs(frame - other).mean())
