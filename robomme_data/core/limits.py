"""The sizes beyond which input is refused. All are far larger than real recordings need."""

MAX_EPISODE_STEPS = 200_000
MAX_FRAME_SIDE = 4096
MAX_CAMERAS = 16
MAX_VECTOR_WIDTH = 256
MAX_TEXT_BYTES = 1 << 20
MAX_INSTRUCTION_BYTES = 8 << 10  # The instruction is repeated on every row, so its limit is lower.
MAX_SIDECAR_BYTES = 64 << 20
MAX_SIDECAR_DEPTH = 32


def compute_encoded_frame_limit(height: int, width: int) -> int:
    """Return the most bytes that an encoded frame may take: four times its raw size, and at least 1 MiB."""
    raw_bytes = height * width * 3
    return max(4 * raw_bytes, 1 << 20)
