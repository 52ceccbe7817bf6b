"""From the collections of a source to the datasets that they will give. Nothing is written here."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path

from robomme_data.core.columns import group_of
from robomme_data.core.episode import Schema
from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.media.video_settings import VideoSettings
from robomme_data.core.tasks.spec import TaskSpec, built_in_specs, load_spec
from robomme_data.core.wording import number_ranges
from robomme_data.pipeline.conversion.earlier import EarlierOutput
from robomme_data.pipeline.conversion.naming import Identity, distinct_names, identify
from robomme_data.pipeline.conversion.options import Options
from robomme_data.pipeline.conversion.policy_plan import (
    PolicyEpisode,
    Position,
    blind_rank,
    instruction_from,
    plan_policy,
)
from robomme_data.pipeline.conversion.selection import select_columns, select_tasks
from robomme_data.pipeline.conversion.workspace import Workspace
from robomme_data.sources.discovery import Discovery, none_selected
from robomme_data.sources.files import File
from robomme_data.sources.source import LEFT_OUT, Collection, ColorVerdict, Survey
from robomme_data.sources.survey import Surveyor

_MAX_FIELDS_NAMED = 12


@dataclass(frozen=True)
class PlannedEpisode:
    policy: PolicyEpisode
    survey: Survey
    identity: Identity

    @property
    def key(self) -> str:
        return self.policy.key


@dataclass
class Plan:
    """One dataset."""

    name: str
    options: Options  # with the folders that exist already
    earlier: EarlierOutput
    features: Schema
    clocks: dict[str, Fraction]
    video: VideoSettings
    episodes: list[PlannedEpisode]  # in the order of `episode_index`
    problems: list[Problem] = field(default_factory=list)  # each costs an episode
    label_problems: list[Problem] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    blind_key: str | None = None
    label_files: list[Mapping[str, File]] = field(default_factory=list)  # of each collection that has some

    def field_destinations(self) -> dict[str, str]:
        """Every key of the source, and where it goes."""
        surveys = [episode.survey for episode in self.episodes]
        fields = {key: to for survey in surveys for key, to in survey.provenance.fields.items()}
        recorded = {camera for survey in surveys for camera in survey.recording.samples}
        unselected = tuple(f".{camera}" for camera in recorded - set(self.features.camera_names))
        written = {extra.column for extra in self.features.extras}

        def destination(columns: str) -> str:
            if columns.endswith(unselected):
                return "left out (--cameras)"
            is_dropped = group_of(first := columns.partition(",")[0]) and first not in written
            return "left out (--drop, or not in every episode)" if is_dropped else columns

        return {key: destination(fields[key]) for key in sorted(fields)}

    def public_specs(self, *, given: bool) -> list[TaskSpec]:
        """Those that a policy card may tell of: a spec found by scene keys or by a path would betray them."""
        if given:
            return [episode.identity.spec for episode in self.episodes[:1] if episode.identity.spec]
        tasks = {episode.policy.task for episode in self.episodes}
        return [spec for spec in built_in_specs().values() if any(map(spec.matches_instruction, tasks))]

    def has_unmarked_frames(self, episode: PlannedEpisode) -> bool:
        samples = episode.survey.recording.samples
        return any(samples[camera].any_unmarked for camera in self.features.camera_names)

    def has_unknown_colors(self, episode: PlannedEpisode) -> bool:
        return episode.survey.color.rule == "assumed" and self.has_unmarked_frames(episode)

    def blind(self, key: str) -> None:
        self.blind_key = key
        self.episodes.sort(key=lambda episode: blind_rank(episode.policy, key))


@dataclass
class Planning:
    plans: list[Plan]
    problems: list[Problem]  # of archives, and of collections in which no episode could be read
    notices: list[str]

    @property
    def all_problems(self) -> list[Problem]:
        in_plans = [problem for plan in self.plans for problem in plan.problems + plan.label_problems]
        return list(dict.fromkeys(self.problems + in_plans))

    @property
    def all_notices(self) -> list[str]:
        return list(dict.fromkeys(self.notices + [notice for plan in self.plans for notice in plan.notices]))


def make_plans(
    found: Discovery, options: Options, surveyor: Surveyor, out: Path | None = None, *, is_whole: bool = True
) -> Planning:
    """Survey the collections, and plan their datasets.

    Args:
        found: The collections.
        options: What was asked for.
        surveyor: Takes the first look at each episode.
        out: The output folder, from which a plan takes over what earlier runs settled.
        is_whole: False where `found` is only a piece of the source, which need not hold every selected task.
    """
    spec = load_spec(options.task_spec) if options.task_spec else None
    _require_one_for_a_name([] if options.task else found.collections, options)
    surveyor.survey(found.collections, options.episodes)
    planning, collections = Planning([], list(found.problems), list(found.notices)), []
    for collection in select_tasks(found, options.task if is_whole else ()):
        select_columns(collection, options)
        if collection.episodes:
            collections.append(collection)
        elif collection.problems:
            planning.problems += collection.problems + collection.label_problems
        else:
            planning.problems.append(none_selected(collection.root, collection.numbers_found))
    _require_one_for_a_name(collections, options)

    identities = [identify(collection, spec) for collection in collections]
    if options.merge and collections:
        planning.plans = [_plan(options.merge, collections, identities, options, out)]
        planning.plans[0].problems += planning.problems  # they may be episodes of this dataset
    else:
        named = zip(distinct_names(identities, options.name), collections, identities, strict=True)
        planning.plans = [
            _plan(name, [collection], [identity], options, out) for name, collection, identity in named
        ]
    return planning


def _require_one_for_a_name(collections: Sequence[Collection], options: Options) -> None:
    if options.name and len(collections) > 1:
        raise UsageError(
            f"the source holds {len(collections)} collections; --name fits one, --merge joins them"
        )


def _plan(
    name: str,
    collections: Sequence[Collection],
    identities: Sequence[Identity],
    options: Options,
    out: Path | None,
) -> Plan:
    earlier = EarlierOutput(Workspace(out, name) if out else None)
    options = earlier.complete_options(options)

    def settle(survey: Survey) -> Survey:
        color = _choose_color(survey.color, options, earlier.color_of(survey.recording))
        return replace(survey, color=color).align_actions(options.action_alignment)

    surveys = [list(map(settle, collection.episodes)) for collection in collections]
    policy = plan_policy(name, [[(each.recording, each.color.order) for each in own] for own in surveys])

    def survey_at(position: Position) -> Survey:
        return surveys[position[0]][position[1]]

    if disagreements := [
        (identities[own[0]], identities[other[0]], how) for own, other, how in policy.odd_collections
    ]:
        raise DataError(
            *(
                Problem(own.root, f"cannot be merged with {other.task} ({other.root}): {how}", own.task)
                for own, other, how in disagreements
            )
        )
    clocks = policy.clocks | ({"declared": options.fps} if options.fps else {})
    video = VideoSettings(max(1, round(clocks["declared"])), options.video_codec, options.effective_crf)
    episodes = [
        PlannedEpisode(each, survey_at(each.position), identities[each.position[0]])
        for each in policy.episodes
    ]
    plan = Plan(name, options, earlier, policy.features, clocks, video, episodes)
    if policy.uneven_columns:
        listed = ", ".join(policy.uneven_columns)
        plan.notices.append(f"{name}: left out {listed}, which not all of the merged collections have alike.")
    for collection in collections:
        plan.problems += collection.problems
        plan.label_problems += collection.label_problems
        if collection.label_files and collection.label_files not in plan.label_files:
            plan.label_files.append(collection.label_files)
        plan.notices += [*collection.notices, *_source_notices(collection, options, instruction_from(name))]
    for own, standard, how in policy.odd_episodes:
        location = survey_at(own).location
        plan.problems.append(
            Problem(location.file, f"unlike {survey_at(standard).location.file.name}, {how}", location.group)
        )
    return plan


def _choose_color(found: ColorVerdict, options: Options, earlier: ColorVerdict | None) -> ColorVerdict:
    """Weigh what the source shows now against the flag, and against an earlier verdict on the same frames."""
    if options.color_order:
        if found.rule == "video" and found.order != options.color_order:
            return found  # the contradiction is refused later
        return ColorVerdict("flag", options.color_order, "--color-order says so")
    if earlier is None:
        return found
    has_better_evidence = found.rule == "video" and (earlier.rule != "video" or not found.is_borrowed)
    return found if has_better_evidence else earlier


def _source_notices(collection: Collection, options: Options, fallback_task: str) -> Iterator[str]:
    """What a user should hear about a source that converts all the same."""
    root, surveys = collection.root, collection.episodes

    def numbers(chosen: list[Survey]) -> str:
        return number_ranges(survey.location.number or 0 for survey in chosen)

    if options.episodes and (absent := options.episodes - collection.numbers_found):
        yield f"{root}: has no episode {number_ranges(absent)}, which --episodes asks for."
    if wordless := [survey for survey in surveys if not survey.recording.instruction]:
        yield f"{root}: episode {numbers(wordless)} has no instruction, so its task is {fallback_task!r}."
    if left_out := sorted(
        {key for each in surveys for key, to in each.provenance.fields.items() if to == LEFT_OUT}
    ):
        more = f" and {len(left_out) - _MAX_FIELDS_NAMED} more" if len(left_out) > _MAX_FIELDS_NAMED else ""
        named = ", ".join(left_out[:_MAX_FIELDS_NAMED])
        yield f"{root}: left out fields that no column is defined for: {named}{more}."
