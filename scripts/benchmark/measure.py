"""Timing whole commands and checking what they wrote. Linux only, for /proc."""

import json
import os
import re
import resource
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import av
import h5py
import numpy as np
import pyarrow as pa
import simplejpeg

from robomme_data.core.media import png
from robomme_data.core.media.video_settings import VideoSettings

_PSNR_ROWS = 730


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    main_mb: float  # peak resident memory
    worker_mb: float  # the same of the largest descendant
    stdout: str


def run(command: Sequence[object]) -> Run:
    peaks: dict[int, float] = {}
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=errors, text=True)
        threading.Thread(target=_watch_memory, args=(process, peaks), daemon=True).start()
        stdout = process.communicate()[0]
        seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        if process.returncode:
            errors.seek(0)
            raise SystemExit(f"{command} failed:\n{errors.read()[-3000:]}")
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    workers = [peak for pid, peak in peaks.items() if pid != process.pid]
    return Run(seconds, cpu, peaks.get(process.pid, 0), max(workers, default=0), stdout)


def _watch_memory(process: "subprocess.Popen[str]", peaks: dict[int, float]) -> None:
    while process.returncode is None:
        time.sleep(0.1)
        family = [process.pid]
        for pid in family:
            with suppress(OSError):
                if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
                    peaks[pid] = int(peak[1]) * 1024 / 1e6
                for children in Path(f"/proc/{pid}/task").glob("*/children"):
                    family += map(int, children.read_text().split())


def drop_from_page_cache(folder: Path) -> None:
    """Needs no privileges. A hypervisor's own cache is beyond its reach."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def images_in(source: Path) -> list[int]:
    """Of each episode. Those of a LeRobot dataset are taken to be equally long."""
    if (source / "meta").exists():
        episodes = json.loads((source / "meta/info.json").read_text())["total_episodes"]
        return [video_frames(source) // episodes] * episodes
    counts = []
    for path in sorted(source.rglob("*.h*5")):
        with h5py.File(path) as file:
            if "vision" in file:
                counts.append(sum(len(camera["colors"]) for camera in file["vision"].values()))
            else:  # two cameras, and a group for each step beside `setup`
                counts += [2 * (len(episode) - 1) for episode in file.values()]
    return counts


def codec_floor(source: Path) -> float:
    """Images a second of the codecs alone, on every core. The frames are in memory; nothing is written."""
    cores, recordings = len(os.sched_getaffinity(0)), sorted(source.glob("*.h5"))
    rate, given = (
        (_lossless_rate, recordings) if recordings else (_jpeg_rate, source / "data/episode_0000000.hdf5")
    )
    with ProcessPoolExecutor(cores, get_context("fork")) as pool:
        return sum(pool.map(rate, [given] * cores))


def _encode(frames: Iterable[av.VideoFrame], height: int, width: int, pixel_format: str) -> None:
    name, options = VideoSettings(fps=15).encoder
    encoder = av.CodecContext.create(name, "w")
    encoder.height, encoder.width, encoder.pix_fmt = height, width, pixel_format
    encoder.options, encoder.time_base, encoder.thread_count = {**options}, Fraction(1, 15), 1
    for step, frame in enumerate(frames):
        frame.pts, frame.pict_type = step, av.video.frame.PictureType.NONE
        encoder.encode(frame)
    encoder.encode(None)


def _jpeg_rate(path: Path) -> float:
    with h5py.File(path) as file:
        cameras = [camera["colors"][()].tolist() for camera in file["vision"].values()]
    started = time.perf_counter()
    for jpegs in cameras:
        decoder = av.CodecContext.create("mjpeg", "r")
        decoder.thread_count = 1
        frames = (frame for jpeg in jpegs for frame in decoder.decode(av.Packet(jpeg)))
        _encode(frames, *simplejpeg.decode_jpeg_header(jpegs[0])[:2], "yuvj420p")
    return sum(map(len, cameras)) / (time.perf_counter() - started)


def _lossless_rate(paths: Sequence[Path]) -> float:
    """Of RoboMME's files: the first episode of each, with its depth."""
    images, seconds = 0, 0.0
    for path, camera in product(paths, ("front", "wrist")):
        with h5py.File(path) as file:
            episode = next(iter(file.values()))
            steps = [episode[f"timestep_{step}/obs"] for step in range(len(episode) - 1)]
            colors, depths = ([step[f"{camera}_{kind}"][()] for step in steps] for kind in ("rgb", "depth"))
        started = time.perf_counter()
        for pixels in [*colors, *depths]:
            png.encode(pixels)
        frames = (av.VideoFrame.from_numpy_buffer(pixels, "rgb24") for pixels in colors)
        _encode(frames, *colors[0].shape[:2], "yuv420p")
        images, seconds = images + len(colors), seconds + time.perf_counter() - started
    return images / seconds


def video_frames(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*.mp4"):
        with av.open(str(path)) as container:
            total += sum(1 for packet in container.demux(video=0) if packet.size)
    return total


def shard_frames(folder: Path) -> int:
    tables = (pa.ipc.open_stream(pa.memory_map(str(path))).read_all() for path in folder.rglob("*.arrow"))
    return sum(len(table) * sum(".images." in name for name in table.column_names) for table in tables)


def size_of(folder: Path, pattern: str) -> int:
    return sum(path.stat().st_size for path in folder.rglob(pattern))


def mean_psnr(source: Path, out: Path) -> float:
    """In RGB, over every tenth frame of all cameras, at the start of the first episode."""
    ratios = []
    with h5py.File(source / "data/episode_0000000.hdf5") as file:
        order = "BGR" if "source_format" in file.attrs else "RGB"
        for camera, group in file["vision"].items():
            with av.open(str(min(out.rglob(f"observation.images.{camera}/*/*.mp4")))) as container:
                for row, frame in zip(
                    range(min(len(group["colors"]), _PSNR_ROWS)), container.decode(video=0), strict=False
                ):
                    if row % 10 == row // 10 % 2:  # keyframes and predicted frames alike
                        recorded = simplejpeg.decode_jpeg(group["colors"][row], order)
                        error = frame.to_ndarray(format="rgb24") - recorded.astype(np.float32)
                        ratios.append(10 * np.log10(255**2 / np.mean(error**2)))
    return float(np.mean(ratios))
