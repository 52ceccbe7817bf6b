"""Sizes past which input is refused before anything is allocated. All lie well above real use."""

MAX_EPISODE_STEPS = 200_000
MAX_FRAME_SIDE = 4096
MAX_CAMERAS = 16
MAX_VECTOR_WIDTH = 256
MAX_TEXT_BYTES = 1 << 20
MAX_INSTRUCTION_BYTES = 8 << 10  # it is repeated on every row
MAX_SIDECAR_BYTES = 64 << 20
MAX_SIDECAR_DEPTH = 32


def max_encoded_frame_bytes(height: int, width: int) -> int:
    return max(1 << 20, 4 * height * width * 3)
