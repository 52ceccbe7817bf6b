"""The `Assembly` of each joined dataset, such that all their samples have the same keys and shapes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import combinations

from robomme_data.core import columns
from robomme_data.core.clocks import Clock, Number, resolve_clock, steps_per_action
from robomme_data.core.episode import Camera
from robomme_data.core.errors import UsageError, unknown_choice
from robomme_data.core.memory import require_memory
from robomme_data.history.robot import ArrayType, Robot
from robomme_data.history.sample import Assembly, chosen_cameras
from robomme_data.history.sampler import PixelUse, Sampler
from robomme_data.loading.episodes import Episodes
from robomme_data.loading.robots import RobotOptions
from robomme_data.storage.kinds import ARROW

_MAX_SHARE_OF_MEMORY = 0.25  # a loader holds several samples at once, so a larger one cannot be trained on
_TO_MIX = "(pass pad_to to join different robots)"


@dataclass(frozen=True)
class Inputs:
    episodes: Episodes
    options: RobotOptions
    history: Sampler | None
    image_size: tuple[int, int] | None
    action_horizon: int
    decode: bool

    def assemblies(
        self,
        clock: Clock,
        action_fps: Number | None,
        cameras: Iterable[str] | None,
        history_cameras: Iterable[str] | None,
        *,
        index_only: bool,
    ) -> list[Assembly]:
        stores, agreed, history = self.episodes.stores, self.episodes.agreed, self.history
        robots = [self.options.robot(store) for store in stores]
        rates = [resolve_clock(clock, store.info.rates) for store in stores]
        for key in self.options.columns:
            agreed(f"type of {key}", [robot.columns[key] for robot in robots])
        if self.options.pad_to is None:
            agreed(f"state {_TO_MIX}", [robot.state_names for robot in robots])
            agreed(f"action {_TO_MIX}", [robot.action_names for robot in robots])
            agreed(
                f"pairing of observation and action, so their targets are one step apart {_TO_MIX}",
                [robot.pairing for robot in robots],
            )
            agreed(f"clock {clock!r} (pass a number)", rates)

        chosen, encoded = self._choose(rates[0], cameras, history_cameras)
        current, past, pixels = chosen.cameras, chosen.history_cameras, chosen.pixels
        if index_only:
            current, past = [], [camera for camera in past if camera in encoded]
        shown = list(dict.fromkeys([*current, *(camera for camera in past if camera not in encoded)]))
        if not self.decode and shown and any(store.folder.kind != ARROW for store in stores):
            raise UsageError(
                "decode=False needs the Arrow folder: the frames of a video have no bytes of their own"
            )
        types = {columns.image(camera): self._frame_type(camera) for camera in shown}
        types |= {columns.features(camera): self._feature_type(camera) for camera in encoded}
        if pixels:
            self._require_scorable(pixels, is_encoded=pixels.camera in encoded)
        used = list(dict.fromkeys([*shown, *encoded, *([pixels.camera] if pixels else [])]))
        assemblies = [
            Assembly(
                history,
                rate,
                current,
                past,
                pixels,
                steps_per_action(rate, action_fps),
                replace(self._with_cameras(robot, own, used, types), features=tuple(encoded)),
                self.decode,
            )
            for robot, own, rate in zip(robots, self._cameras, rates, strict=True)
        ]
        if history is not None:
            agreed(f"slots of {history!r} (pass fps or frames)", [history.slots(rate) for rate in rates])
        self._require_room(assemblies[0], types)
        return assemblies

    @property
    def _is_mixed(self) -> bool:
        """Whether a dataset may lack a camera."""
        return self.options.pad_to is not None or self.options.camera_names is not None

    @cached_property
    def _cameras(self) -> list[dict[str, Camera]]:
        """For each dataset, its cameras by their names in a sample."""
        infos, renamed = [store.info for store in self.episodes.stores], self.options.camera_names or {}
        known = dict.fromkeys(name for info in infos for name in info.features.camera_names)
        for old in renamed:
            if old not in known:
                raise unknown_choice("camera in camera_names", old, known)
        cameras = [
            {renamed.get(each.name, each.name): each for each in info.features.cameras} for info in infos
        ]
        for info, own in zip(infos, cameras, strict=True):
            if len(own) < len(info.features.cameras):
                raise UsageError(f"camera_names gives two cameras of {info.name} the same name")
        return cameras

    def _choose(
        self, clock: Fraction, cameras: Iterable[str] | None, history_cameras: Iterable[str] | None
    ) -> tuple[Assembly, list[str]]:
        """An assembly with the chosen cameras, and those of them that have features."""
        anywhere = dict.fromkeys(name for own in self._cameras for name in own)
        available = [name for name in anywhere if self._is_mixed or all(name in own for own in self._cameras)]
        if not (stores := self.episodes.features):
            return Assembly.choose(self.history, clock, cameras, history_cameras, available), []
        self._require_one_encoder()
        pairs = list(zip(self._cameras, stores, strict=True))
        cached = [
            name
            for name in available
            if all(own[name].name in store.record.shapes for own, store in pairs if name in own)
        ]
        current = chosen_cameras(cameras, available, available)
        wanted = chosen_cameras(
            history_cameras, [name for name in cached if name in current] or cached, available
        )
        chosen = Assembly.choose(self.history, clock, current, wanted, available)
        past, pixels = chosen.history_cameras, chosen.pixels
        asked = {*current, *(wanted if self.history is None else past), *([pixels.camera] if pixels else [])}
        encoded = [name for name in cached if name in asked]
        if not encoded or (pixels and pixels.camera not in cached):
            lacking = pixels.camera if pixels and encoded else "the chosen cameras"
            raise UsageError(
                f"there are no features of {lacking}; cached in all datasets: {', '.join(cached) or 'none'}"
            )
        return chosen, encoded

    def _require_one_encoder(self) -> None:
        stores = self.episodes.features
        self.episodes.agreed("encoder of their features", [store.record.settings for store in stores])
        for first, second in combinations(stores, 2):
            if change := first.record.describe_change(second.record):
                raise UsageError(
                    f"the datasets disagree on the encoder of their features: {change}. Embed them with one "
                    f"encoder, and pass overwrite=True. They are {first.folder.path} and {second.folder.path}"
                )

    def _frame_type(self, camera: str) -> ArrayType:
        if self.image_size:
            return ArrayType((*self.image_size, 3), "uint8")
        shapes = [own[camera].shape if camera in own else None for own in self._cameras]
        return ArrayType(self.episodes.agreed(f"size of {camera} (pass image_size)", shapes), "uint8")

    def _feature_type(self, camera: str) -> ArrayType:
        types = [
            ArrayType(tuple(store.record.shapes[own[camera].name]), store.record.dtype)
            if camera in own
            else None
            for own, store in zip(self._cameras, self.episodes.features, strict=True)
        ]
        return self.episodes.agreed(f"features of {camera}", types)

    def _require_scorable(self, pixels: PixelUse, *, is_encoded: bool) -> None:
        for store, own in zip(self.episodes.stores, self._cameras, strict=True):
            if pixels.camera not in own:
                raise UsageError(
                    f"{pixels.sampler!r} looks at a camera that {store.info.name} lacks; pass camera_names"
                )
        if is_encoded:
            self.episodes.features[0].record.token_width(self._cameras[0][pixels.camera].name)
        else:
            self._frame_type(pixels.camera)

    def _with_cameras(
        self, robot: Robot, own: Mapping[str, Camera], used: Sequence[str], types: Mapping[str, ArrayType]
    ) -> Robot:
        lacking = [key(name) for name in used if name not in own for key in (columns.image, columns.features)]
        return replace(
            robot,
            cameras={name: own[name].name for name in used if name in own},
            camera_masks={name: name in own for name in used if self._is_mixed},
            absent={key: types[key] for key in lacking if key in types},
            frame_shapes={own[name].name: self._recorded_shapes(name) for name in used if name in own},
        )

    def _recorded_shapes(self, camera: str) -> tuple[tuple[int, int, int], ...]:
        """The shapes of this camera's frames in all datasets, since one buffer may serve them all."""
        return tuple(sorted({own[camera].shape for own in self._cameras if camera in own}))

    def _require_room(self, assembly: Assembly, types: Mapping[str, ArrayType]) -> None:
        robot, history = assembly.robot, self.history
        if history is not None:
            keys = [columns.features(each) for each in assembly.history_cameras if each in robot.features]
            keys += [key for key in assembly.history_keys if key in types and self.decode]
            slot = sum(types[key].size for key in keys) // history.slots_per_frame
            slot += sum(each.size for each in robot.columns.values()) + 4 * (
                robot.pad_to or len(robot.state_names)
            )
            slots = history.slots(assembly.clock)
            require_memory(
                f"one window of {history!r} has {slots:,} slots and",
                slots * slot,
                "lower its fps, or pass history_cameras or image_size",
                _MAX_SHARE_OF_MEMORY,
            )
        current = sum(types[columns.image(camera)].size for camera in assembly.cameras)
        advice = "pass fewer cameras or a smaller image_size"
        require_memory("one frame of each camera", current, advice, _MAX_SHARE_OF_MEMORY)
        width = robot.pad_to or len(robot.action_names)
        require_memory(
            f"a chunk of {self.action_horizon:,} actions of {width:,} numbers",
            4 * self.action_horizon * width,
            "lower action_horizon",
            _MAX_SHARE_OF_MEMORY,
        )
