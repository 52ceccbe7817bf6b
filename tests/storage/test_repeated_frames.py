from unittest.mock import patch

import numpy as np

from robomme_data.core.episode import Camera, FrameSeries
from robomme_data.core.media import png
from robomme_data.storage.formats.encoding import CameraPass


def test_a_frame_is_encoded_again_only_if_a_pixel_has_changed():
    frames = np.zeros((5, 8, 8, 3), np.uint8)
    frames[2:4, 7, 7, 2] = 1
    series = FrameSeries("colors", lambda start, stop: list(frames[start:stop]))
    camera_pass = CameraPass(Camera("front", 8, 8), series, range(5), image_codec="png")
    with patch.object(png, "encode", wraps=png.encode) as encode:
        encoded = camera_pass.run(range(5))
    assert encoded == [png.encode(frame) for frame in frames]
    assert encode.call_count == 3
