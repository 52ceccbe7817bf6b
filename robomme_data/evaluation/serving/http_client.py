"""`HttpClient`, which answers all HTTP requests from one address, and detects two evaluators there.

The requests of RoboMME's challenge carry no id. Only their frames can show that a request belongs to an
earlier episode, which a second evaluator is still playing.
"""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from robomme_data.core.episode import Pixels
from robomme_data.core.errors import UsageError
from robomme_data.evaluation.serving.conversation import Conversation
from robomme_data.evaluation.serving.fields import Message
from robomme_data.evaluation.serving.protocols.protocol import Reply

Thumbnail = NDArray[np.int16]

_REMEMBERED_EPISODES = 8
_CHECKED_REQUESTS = 16  # Within so many requests of a new episode, a second evaluator has sent one too.
_THUMBNAIL_SIDE = 64
# One difference between frames is clearly larger than another if it is larger by this factor.
_CLEAR_FACTOR = 2


class HttpClient:
    """A conversation that refuses a request which would put another episode's steps into the history."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        # This has the last frame of each past episode.
        self._final_frames: deque[Thumbnail] = deque(maxlen=_REMEMBERED_EPISODES)
        self._latest_frames: deque[Thumbnail] = deque(maxlen=2)  # These are from this episode's execution.
        self._request_count = 0  # This counts from the start of the episode.
        self._latest_reply: Reply = None

    def answer(self, message: Message | UsageError) -> Reply:
        """Return the reply to a request, or to the error that decoding the request raised."""
        if isinstance(message, UsageError):
            return self._forward(message)

        frames = _get_front_frames(message)
        is_first = message.get("is_first_step") is True
        if frames and not is_first and self._is_from_earlier_episode(frames):
            error = UsageError(
                "this request continues another episode than the latest one from its address, so two "
                "evaluators seem to share the address. Run them with --transport websocket"
            )
            self._conversation.close(error)  # The history may hold steps of the other evaluator already.
            return self._forward(error)

        reply = self._forward(message)
        is_accepted = isinstance(reply, bytes)
        is_repeat = reply is self._latest_reply  # The protocol answers a repeat with the very same object.
        if frames and is_accepted and not is_repeat:
            self._remember(frames, is_first=is_first)
            self._latest_reply = reply
        return reply

    def close(self) -> None:
        """End the client's episode."""
        self._conversation.close()

    def _forward(self, message: Message | UsageError) -> Reply:
        *_greeting, reply = self._conversation.answer(message)  # Over HTTP, /metadata gives the greeting.
        self._conversation.expect_no_close()
        return reply

    def _remember(self, frames: list[Pixels], *, is_first: bool) -> None:
        if is_first:
            if self._latest_frames:
                self._final_frames.append(self._latest_frames[-1])
            self._latest_frames.clear()
            self._request_count = 0
            frames = frames[-1:]  # The frames before the last are the video demonstration.
        self._request_count += 1
        self._latest_frames.extend(_make_thumbnail(frame) for frame in frames[-2:])

    def _is_from_earlier_episode(self, frames: list[Pixels]) -> bool:
        """Return whether the frames jump away from this episode, and back to where an earlier one stopped."""
        if not self._final_frames or self._request_count > _CHECKED_REQUESTS:
            return False
        latest_frame = self._latest_frames[-1]
        if np.array_equal(latest_frame, _make_thumbnail(frames[-1])):
            return False  # This may be a repeat of the latest request, whose first frame also jumps back.

        new_frames = [_make_thumbnail(frame) for frame in frames[:2]]
        next_frame = new_frames[0]
        jump = _measure_difference(latest_frame, next_frame)
        # A moving robot may pass through the pose in which an earlier episode stopped. That is not a jump.
        if len(self._latest_frames) == 2:
            step_before = _measure_difference(*self._latest_frames)
            step_after = _measure_difference(next_frame, new_frames[-1])
            if jump <= _CLEAR_FACTOR * max(step_before, step_after):
                return False

        nearest_ending = min(_measure_difference(final, next_frame) for final in self._final_frames)
        return jump > _CLEAR_FACTOR * nearest_ending


def _get_front_frames(message: Message) -> list[Pixels]:
    """Return a request's front frames. Damaged frames are skipped here, since the protocol refuses them."""
    frames = message.get("front_rgb_list")
    if not isinstance(frames, list):
        return []
    return [frame for frame in frames if _is_rgb_frame(frame)]


def _is_rgb_frame(value: object) -> bool:
    if not isinstance(value, np.ndarray) or value.dtype != np.uint8:
        return False
    return value.ndim == 3 and value.shape[-1] == 3 and value.size > 0


def _make_thumbnail(frame: Pixels) -> Thumbnail:
    """Return a (64, 64, 3) grid of evenly spaced pixels, in a type that can be subtracted."""
    height, width, _ = frame.shape
    rows = np.arange(_THUMBNAIL_SIDE) * height // _THUMBNAIL_SIDE
    columns = np.arange(_THUMBNAIL_SIDE) * width // _THUMBNAIL_SIDE
    return np.array(frame[rows][:, columns], np.int16)


def _measure_difference(frame: Thumbnail, other: Thumbnail) -> float:
    return float(np.abs(frame - other).mean())
