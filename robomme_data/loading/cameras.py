"""Decide which cameras the samples of the joined datasets have, and in which form.

A camera is *shown* if samples have its frames, and *encoded* if they have its cached features.
It can be both. A camera's name here is its name in a sample, unless the variable's name has `recorded`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import combinations

from robomme_data.core import columns
from robomme_data.core.episode import ROBOTWIN_CAMERAS, Camera
from robomme_data.core.errors import UsageError, make_choice_error, warn_user
from robomme_data.history.robot import ArrayType, Robot
from robomme_data.history.sample import Assembly, choose_cameras
from robomme_data.history.sampler import PixelUse
from robomme_data.loading.episodes import Episodes
from robomme_data.loading.options import WindowOptions
from robomme_data.storage.kinds import ARROW
from robomme_data.storage.manifest import DatasetInfo

_FRONT_CAMERA = ROBOTWIN_CAMERAS["front_camera"]


@dataclass(frozen=True)
class CameraChoice:
    """The cameras of a sample.

    Attributes:
        current: The cameras whose frame at the current step is shown.
        history: The cameras of the history. An encoded one gives features there, in place of frames.
        encoded: The cameras that have features in a sample.
        pixels: How the sampler uses frames, if it does.
    """

    current: Sequence[str]
    history: Sequence[str]
    encoded: Sequence[str]
    pixels: PixelUse | None

    @property
    def shown(self) -> list[str]:
        """The cameras whose frames are in a sample."""
        shown_in_history = [camera for camera in self.history if camera not in self.encoded]
        return list(dict.fromkeys([*self.current, *shown_in_history]))

    @property
    def used(self) -> list[str]:
        """The cameras that are shown, encoded, or scored by the sampler."""
        cameras = [*self.shown, *self.encoded]
        if self.pixels:
            cameras.append(self.pixels.camera)
        return list(dict.fromkeys(cameras))


class JoinedCameras:
    """The cameras of all joined datasets, and the choice that the options make among them.

    Attributes:
        choice: The cameras of a sample.
        types: The type of each image key and each feature key of a sample. All datasets agree on it.
    """

    def __init__(self, episodes: Episodes, options: WindowOptions, clock: Fraction) -> None:
        self._episodes = episodes
        self._options = options
        self._by_dataset = _rename_cameras(episodes, options.camera_names or {})
        self.choice = self._choose(clock)
        self._require_stored_bytes()

        self.types: dict[str, ArrayType] = {}
        for camera in self.choice.shown:
            self.types[columns.image(camera)] = self._find_frame_type(camera)
        for camera in self.choice.encoded:
            self.types[columns.features(camera)] = self._find_feature_type(camera)
        if self.choice.pixels:
            self._require_scorable(self.choice.pixels)

    def add_to_robot(self, robot: Robot, dataset: int) -> Robot:
        """Return a dataset's robot, with its camera fields set."""
        dataset_cameras = self._by_dataset[dataset]
        recorded_names = {}
        frame_shapes = {}
        absent: dict[str, ArrayType] = {}
        for camera in self.choice.used:
            if camera in dataset_cameras:
                recorded_names[camera] = dataset_cameras[camera].name
                frame_shapes[recorded_names[camera]] = self._list_recorded_shapes(camera)
            else:
                keys = (columns.image(camera), columns.features(camera))
                absent |= {key: self.types[key] for key in keys if key in self.types}

        masks = {}
        if self._options.allows_absent_cameras:
            masks = {camera: camera in dataset_cameras for camera in self.choice.used}
        return replace(
            robot,
            cameras=recorded_names,
            camera_masks=masks,
            absent=absent,
            features=tuple(self.choice.encoded),
            frame_shapes=frame_shapes,
        )

    def _choose(self, clock: Fraction) -> CameraChoice:
        options = self._options
        available = self._list_available()
        if self._episodes.feature_stores:
            choice = self._choose_with_features(clock, available)
        else:
            assembly = Assembly.choose(
                options.history, clock, options.cameras, options.history_cameras, available
            )
            choice = CameraChoice(assembly.cameras, assembly.history_cameras, [], assembly.pixels)
        if not options.index_only:
            return choice
        encoded_history = [camera for camera in choice.history if camera in choice.encoded]
        return replace(choice, current=[], history=encoded_history)

    def _list_available(self) -> list[str]:
        in_any_dataset = list(dict.fromkeys(camera for cameras in self._by_dataset for camera in cameras))
        if self._options.allows_absent_cameras:
            return in_any_dataset
        in_all_datasets = set.intersection(*map(set, self._by_dataset))
        return [camera for camera in in_any_dataset if camera in in_all_datasets]

    def _choose_with_features(self, clock: Fraction, available: Sequence[str]) -> CameraChoice:
        options = self._options
        self._require_one_encoder()
        cached = [camera for camera in available if self._is_cached(camera)]
        current = choose_cameras(options.cameras, default=available, available=available)
        cached_and_current = [camera for camera in cached if camera in current]
        wanted = choose_cameras(
            options.history_cameras, default=cached_and_current or cached, available=available
        )
        assembly = Assembly.choose(options.history, clock, current, wanted, available)
        pixels = assembly.pixels

        # Without a sampler, `history_cameras` still chooses cameras whose current features a sample has.
        requested = {*current, *wanted} if options.history is None else {*current, *assembly.history_cameras}
        if pixels:
            requested.add(pixels.camera)
        encoded = [camera for camera in cached if camera in requested]

        advice = f"cached in all datasets: {', '.join(cached) or 'none'}"
        if not encoded:
            raise UsageError(f"there are no features of the chosen cameras; {advice}")
        if pixels and pixels.camera not in cached:
            raise UsageError(f"there are no features of {pixels.camera}; {advice}")
        return CameraChoice(assembly.cameras, assembly.history_cameras, encoded, pixels)

    def _is_cached(self, camera: str) -> bool:
        """Return whether every dataset that has this camera has features of it."""
        for cameras, store in zip(self._by_dataset, self._episodes.feature_stores, strict=True):
            if camera in cameras and cameras[camera].name not in store.record.shapes:
                return False
        return True

    def _require_one_encoder(self) -> None:
        stores = self._episodes.feature_stores
        self._episodes.require_agreement(
            "encoder of their features", [store.record.settings for store in stores]
        )
        for first, second in combinations(stores, 2):
            change = first.record.describe_change(second.record)
            if change:
                raise UsageError(
                    f"the datasets disagree on the encoder of their features: {change}. Embed them with one "
                    f"encoder, and pass overwrite=True. They are {first.folder.path} and {second.folder.path}"
                )

    def _require_stored_bytes(self) -> None:
        needs_bytes = not self._options.decode and bool(self.choice.shown)
        if needs_bytes and any(store.folder.kind != ARROW for store in self._episodes.stores):
            raise UsageError(
                "decode=False needs the Arrow folder, since a video does not store its frames singly"
            )

    def _require_scorable(self, pixels: PixelUse) -> None:
        """Raise `UsageError` unless every dataset can give the sampler patches or tokens of one shape."""
        for store, cameras in zip(self._episodes.stores, self._by_dataset, strict=True):
            if pixels.camera not in cameras:
                raise UsageError(
                    f"{pixels.sampler!r} looks at a camera that {store.info.name} lacks; pass camera_names"
                )
        # Each of these two calls raises an error if the shapes do not suit the sampler.
        if pixels.camera in self.choice.encoded:
            recorded_name = self._by_dataset[0][pixels.camera].name
            self._episodes.feature_stores[0].record.token_width(recorded_name)
        else:
            self._find_frame_type(pixels.camera)

    def _find_frame_type(self, camera: str) -> ArrayType:
        if self._options.image_size:
            return ArrayType((*self._options.image_size, 3), "uint8")
        shapes = [cameras[camera].shape if camera in cameras else None for cameras in self._by_dataset]
        shape = self._episodes.require_agreement(f"size of {camera} (pass image_size)", shapes)
        return ArrayType(shape, "uint8")

    def _find_feature_type(self, camera: str) -> ArrayType:
        types: list[ArrayType | None] = []
        for cameras, store in zip(self._by_dataset, self._episodes.feature_stores, strict=True):
            if camera in cameras:
                shape = store.record.shapes[cameras[camera].name]
                types.append(ArrayType(tuple(shape), store.record.dtype))
            else:
                types.append(None)
        return self._episodes.require_agreement(f"features of {camera}", types)

    def _list_recorded_shapes(self, camera: str) -> tuple[tuple[int, int, int], ...]:
        """Return the shapes of this camera's frames in all datasets, since one buffer may serve them all."""
        shapes = {cameras[camera].shape for cameras in self._by_dataset if camera in cameras}
        return tuple(sorted(shapes))


def _rename_cameras(episodes: Episodes, new_names: Mapping[str, str]) -> list[dict[str, Camera]]:
    """Return, for each dataset, its cameras by their names in a sample."""
    infos = [store.info for store in episodes.stores]
    recorded_names = dict.fromkeys(name for info in infos for name in info.features.camera_names)
    for old_name in new_names:
        if old_name not in recorded_names:
            raise make_choice_error("camera in camera_names", old_name, recorded_names)

    by_dataset = []
    for info in infos:
        cameras = {new_names.get(camera.name, camera.name): camera for camera in info.features.cameras}
        if len(cameras) < len(info.features.cameras):
            raise UsageError(f"camera_names gives two cameras of {info.name} the same name")
        by_dataset.append(cameras)
    return by_dataset


def warn_of_unsent_camera(episodes: Episodes, assemblies: Sequence[Assembly]) -> None:
    """Warn, before any training, if samples use the front camera that RMBench's evaluator does not send."""
    for store, assembly in zip(episodes.stores, assemblies, strict=True):
        if _FRONT_CAMERA in assembly.robot.cameras.values() and _has_real_front_camera(store.info):
            warn_user(
                f"these samples use {_FRONT_CAMERA} of {store.info.name}, which in RMBench's recordings is "
                "the front camera. RMBench's present evaluator, through XPolicyLab, does not send that "
                "camera, so `serve` refuses such a policy there. To leave it out, pass cameras=[...]."
            )
            return


def _has_real_front_camera(info: DatasetInfo) -> bool:
    if info.synthetic or info.features.robot_type != "dual_arm":
        return False
    # If a robot has no front camera, RMBench stores the observer's view under that name. The evaluator does
    # send that view. It is the only view without camera matrices.
    cameras_with_matrices = {extra.camera for extra in info.features.extras if extra.camera}
    return not cameras_with_matrices or _FRONT_CAMERA in cameras_with_matrices
