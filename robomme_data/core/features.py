"""What the rows of a policy data set hold. Episodes of one data set must agree on all of it."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

_CAMERA_ORDER = ("cam_head", "cam_left_wrist", "cam_right_wrist", "cam_third_view", "cam_observer", "front")
EXTRA_GROUPS = {  # how the names of each group's columns start
    "depth": ("observation.depth.",),
    "poses": ("observation.pose", "action.pose"),
    "matrices": ("observation.intrinsics.", "observation.extrinsics."),
}


def group_of(column: str) -> str | None:
    return next((group for group, starts in EXTRA_GROUPS.items() if column.startswith(starts)), None)


def camera_rank(name: str) -> tuple[int, str]:
    """Sorts the main camera first, in whatever order a file or a dict lists them."""
    return [*_CAMERA_ORDER, name].index(name), name


@dataclass(frozen=True)
class Camera:
    name: str
    height: int
    width: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, 3


@dataclass(frozen=True)
class Extra:
    """A column that only the Arrow shards hold: a pose, a camera matrix or a depth map."""

    column: str
    shape: tuple[int, ...]
    dtype: str
    camera: str | None = None


@dataclass(frozen=True)
class Features:
    robot_type: str
    state_names: tuple[str, ...]
    action_names: tuple[str, ...]
    cameras: tuple[Camera, ...]
    extras: tuple[Extra, ...] = ()
    has_video_demo: bool = False

    @property
    def camera_names(self) -> list[str]:
        return [camera.name for camera in self.cameras]

    def with_cameras(self, names: Collection[str]) -> "Features":
        cameras = tuple(camera for camera in self.cameras if camera.name in names)
        extras = tuple(extra for extra in self.extras if extra.camera is None or extra.camera in names)
        return replace(self, cameras=cameras, extras=extras)

    def with_extras(self, kept: Iterable[Extra]) -> "Features":
        return replace(self, extras=tuple(filter(set(kept).__contains__, self.extras)))

    def differences(self, other: "Features") -> Iterator[str]:
        """Name each feature that `other` has otherwise."""
        ours, theirs = self._described(), other._described()  # noqa: SLF001
        for name in ours | theirs:
            if ours.get(name) != theirs.get(name):
                yield f"{name} is {ours.get(name, 'missing')}, not {theirs.get(name, 'missing')}"

    def _described(self) -> dict[str, str]:
        return {
            "the robot": self.robot_type,
            "the state": f"{len(self.state_names)} wide ({' '.join(self.state_names)})",
            "the action": f"{len(self.action_names)} wide ({' '.join(self.action_names)})",
            **{f"camera {camera.name}": f"{camera.width}x{camera.height}" for camera in self.cameras},
            **{extra.column: f"{extra.dtype} {extra.shape}" for extra in self.extras},
            **({"is_video_demo": "present"} if self.has_video_demo else {}),
        }
