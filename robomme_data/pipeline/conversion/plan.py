"""Plan the datasets that a source's collections will give. Nothing is written here."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path

from robomme_data.core.columns import find_extra_group
from robomme_data.core.episode import Schema
from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.media.video_settings import VideoSettings
from robomme_data.core.tasks.spec import TaskSpec, find_built_in_spec, load_spec, recognise_built_in_spec
from robomme_data.core.wording import format_ranges
from robomme_data.pipeline.conversion.earlier import EarlierOutput
from robomme_data.pipeline.conversion.naming import Identity, choose_names, identify
from robomme_data.pipeline.conversion.options import ConversionOptions
from robomme_data.pipeline.conversion.policy_plan import (
    ColoredRecording,
    PolicyEpisode,
    PolicyPlan,
    make_blind_sort_key,
    make_fallback_instruction,
    plan_policy,
)
from robomme_data.pipeline.conversion.selection import select_columns, select_tasks
from robomme_data.pipeline.conversion.workspace import Workspace
from robomme_data.sources.discovery import Discovery, describe_empty_selection
from robomme_data.sources.files import File
from robomme_data.sources.second_copies import list_originals, survey_without_second_copies
from robomme_data.sources.source import LEFT_OUT, Collection, ColorVerdict, Survey
from robomme_data.sources.survey import Surveyor

_MAX_FIELDS_NAMED = 12


@dataclass(frozen=True)
class PlannedEpisode:
    """One episode of a plan: what a policy gets of it, what the survey found, and its collection."""

    policy: PolicyEpisode
    survey: Survey
    identity: Identity

    @property
    def key(self) -> str:
        """The name of the episode's receipt."""
        return self.policy.key


@dataclass
class Plan:
    """The plan of one dataset.

    Attributes:
        fallback_instruction: The text that an episode without an instruction gets.
        options: The user's options, extended to the folders that exist already.
        earlier: Those folders.
        schema: The dataset's columns.
        clocks: The steps per second of each clock.
        episodes: The episodes, in the order of `episode_index`.
        problems: Faults that each make an episode unusable.
        label_problems: Faults that affect only labels.
        label_files: For each collection that has some, the files that the analysis folder gets a copy of.
    """

    name: str
    fallback_instruction: str
    options: ConversionOptions
    earlier: EarlierOutput
    schema: Schema
    clocks: dict[str, Fraction]
    video: VideoSettings
    episodes: list[PlannedEpisode]
    problems: list[Problem] = field(default_factory=list)
    label_problems: list[Problem] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    blind_key: str | None = None
    label_files: list[Mapping[str, File]] = field(default_factory=list)

    def find_field_destinations(self) -> dict[str, str]:
        """Return where each field of the source goes, such as `{"vision/cam_head/colors": "left out"}`."""
        destinations: dict[str, str] = {}
        source_cameras: set[str] = set()
        for episode in self.episodes:
            destinations.update(episode.survey.provenance.fields)
            source_cameras.update(episode.survey.recording.samples)
        unselected_endings = tuple(f".{camera}" for camera in source_cameras - set(self.schema.camera_names))
        written_extras = {extra.column for extra in self.schema.extras}

        for source_field, destination in destinations.items():
            first_column, _, _ = destination.partition(",")  # One field may fill several columns.
            if destination.endswith(unselected_endings):
                destinations[source_field] = "left out (--cameras)"
            elif find_extra_group(first_column) and first_column not in written_extras:
                destinations[source_field] = "left out (--drop, or not in every episode)"
        return dict(sorted(destinations.items()))

    def find_public_specs(self) -> list[TaskSpec]:
        """Return the task specs that a policy folder's card may describe.

        The instructions or the dataset's name choose them. Scene keys and paths must not change that folder.
        """
        if self.options.task_spec:
            user_spec = self.episodes[0].identity.spec
            return [user_spec] if user_spec else []
        instructions = {
            (episode.survey.provenance.benchmark, episode.policy.instruction) for episode in self.episodes
        }
        specs = [recognise_built_in_spec(benchmark, [text]) for benchmark, text in sorted(instructions)]
        if not any(specs):
            provenance = self.episodes[0].survey.provenance
            task = self.name.removesuffix(f"_{provenance.variant}")
            specs = [find_built_in_spec(task, provenance.benchmark)]
        return list(dict.fromkeys(filter(None, specs)))

    def has_unmarked_frames(self, episode: PlannedEpisode) -> bool:
        """Return whether a selected camera has frames without a colour marker."""
        samples = episode.survey.recording.samples
        return any(samples[camera].any_unmarked for camera in self.schema.camera_names)

    def has_unknown_colors(self, episode: PlannedEpisode) -> bool:
        """Return whether the episode has frames whose colour order nothing shows."""
        return episode.survey.color.rule == "assumed" and self.has_unmarked_frames(episode)

    def blind(self, key: str) -> None:
        """Reorder the episodes by a secret key."""
        self.blind_key = key
        self.episodes.sort(key=lambda episode: make_blind_sort_key(episode.policy, key))


@dataclass
class Planning:
    """The plans of a whole source, with the problems and notices that belong to no single plan."""

    plans: list[Plan]
    problems: list[Problem]
    notices: list[str]

    @property
    def all_problems(self) -> list[Problem]:
        """The problems of the source and of every plan, each once."""
        problems = list(self.problems)
        for plan in self.plans:
            problems += plan.problems + plan.label_problems
        return list(dict.fromkeys(problems))

    @property
    def all_notices(self) -> list[str]:
        """The notices of the source and of every plan, each once."""
        notices = list(self.notices)
        for plan in self.plans:
            notices += plan.notices
        return list(dict.fromkeys(notices))


def make_plans(
    discovery: Discovery,
    options: ConversionOptions,
    surveyor: Surveyor,
    out: Path | None = None,
    *,
    is_whole: bool = True,
) -> Planning:
    """Survey the collections, and plan their datasets.

    Args:
        discovery: The collections.
        options: What the user asked for.
        surveyor: The object that takes a first look at each episode.
        out: The output folder. A plan keeps the folders, codecs and colour orders of earlier runs there.
        is_whole: False if `discovery` is only part of the source, and so need not hold every selected task.
    """
    user_spec = load_spec(options.task_spec) if options.task_spec else None
    if not options.task:  # The refusal is then certain, so it need not wait for the survey.
        _require_name_to_fit(list_originals(discovery.collections) or discovery.collections, options)
    discovery = survey_without_second_copies(discovery, surveyor, options.episodes)

    problems = list(discovery.problems)
    collections = []
    for collection in select_tasks(discovery, options.task if is_whole else ()):
        select_columns(collection, options)
        if collection.episodes:
            collections.append(collection)
        elif collection.problems:
            problems += collection.problems + collection.label_problems
        else:
            problems.append(describe_empty_selection(collection.root, collection.numbers_found))
    _require_name_to_fit(collections, options)

    identities = [identify(collection, user_spec) for collection in collections]
    if options.merge and collections:
        merged = _plan_dataset(options.merge, collections, identities, options, out)
        merged.problems += problems  # They may concern episodes of this dataset.
        plans = [merged]
    else:
        names = choose_names(identities, options.name)
        plans = [
            _plan_dataset(name, [collection], [identity], options, out)
            for name, collection, identity in zip(names, collections, identities, strict=True)
        ]
    return Planning(plans, problems, list(discovery.notices))


def _require_name_to_fit(collections: Sequence[Collection], options: ConversionOptions) -> None:
    if options.name and len(collections) > 1:
        raise UsageError(
            f"the source holds {len(collections)} collections; --name fits one, --merge joins them"
        )


def _plan_dataset(
    name: str,
    collections: Sequence[Collection],
    identities: Sequence[Identity],
    options: ConversionOptions,
    out: Path | None,
) -> Plan:
    earlier = EarlierOutput(Workspace(out, name) if out else None)
    options = earlier.complete_options(options)
    surveys = []  # Both lists are indexed by collection, and then by episode.
    recordings = []
    for collection in collections:
        final_surveys = [_finalize_survey(survey, options, earlier) for survey in collection.episodes]
        surveys.append(final_surveys)
        recordings.append(
            [ColoredRecording(survey.recording, survey.color.order) for survey in final_surveys]
        )
    # The folder names that keep two datasets' names apart may hold an answer, as `red/` and `blue/` do.
    fallback = make_fallback_instruction(options.merge or options.name or identities[0].propose_names()[0])
    policy = plan_policy(fallback, recordings)
    _require_mergeable(policy, identities)
    _require_one_spec_per_task_name(identities)

    clocks = dict(policy.clocks)
    if options.fps:
        clocks["declared"] = options.fps
    video = VideoSettings(max(1, round(clocks["declared"])), options.video_codec, options.effective_crf)
    episodes = [
        PlannedEpisode(episode, episode.position.pick(surveys), identities[episode.position.collection])
        for episode in policy.episodes
    ]
    plan = Plan(name, fallback, options, earlier, policy.schema, clocks, video, episodes)
    if policy.uneven_columns:
        columns = ", ".join(policy.uneven_columns)
        plan.notices.append(
            f"{name}: left out {columns}, which not all of the merged collections have alike."
        )
    for collection in collections:
        _add_findings(plan, collection)
    for mismatch in policy.odd_episodes:
        location = mismatch.position.pick(surveys).location
        reference = mismatch.reference.pick(surveys).location
        cause = f"unlike {reference.file.name}, {mismatch.differences}"
        plan.problems.append(Problem(location.file, cause, location.group))
    return plan


def _finalize_survey(survey: Survey, options: ConversionOptions, earlier: EarlierOutput) -> Survey:
    """Return the survey with its final colour order and action alignment."""
    color = _choose_color(survey.color, options, earlier.find_color_verdict(survey.recording))
    return replace(survey, color=color).align_actions(options.action_alignment)


def _choose_color(
    surveyed: ColorVerdict, options: ConversionOptions, earlier: ColorVerdict | None
) -> ColorVerdict:
    """Choose between the surveyed order, `--color-order`, and an earlier verdict on the same frames."""
    if options.color_order:
        if surveyed.rule == "video" and surveyed.order != options.color_order:
            return surveyed  # `find_open_questions` refuses this contradiction.
        return ColorVerdict("flag", options.color_order, "--color-order says so")
    if earlier is None:
        return surveyed
    has_better_evidence = surveyed.rule == "video" and (earlier.rule != "video" or not surveyed.is_borrowed)
    return surveyed if has_better_evidence else earlier


def _require_mergeable(policy: PolicyPlan, identities: Sequence[Identity]) -> None:
    problems = []
    for mismatch in policy.odd_collections:
        odd = identities[mismatch.position.collection]
        reference = identities[mismatch.reference.collection]
        cause = f"cannot be merged with {reference.task} ({reference.root}): {mismatch.differences}"
        problems.append(Problem(odd.root, cause, odd.task))
    if problems:
        raise DataError(*problems)


def _require_one_spec_per_task_name(identities: Sequence[Identity]) -> None:
    """Refuse to merge two benchmarks' tasks of one name. The analysis folder has one spec for each name."""
    first_by_task: dict[str, Identity] = {}
    for identity in identities:
        first = first_by_task.setdefault(identity.task, identity)
        if identity.spec != first.spec:
            cause = f"cannot be merged with another benchmark's task of the same name ({first.root})"
            advice = "Convert without --merge, and pass both datasets to the loader."
            raise DataError(Problem(identity.root, cause, identity.task, advice))


def _add_findings(plan: Plan, collection: Collection) -> None:
    plan.problems += collection.problems
    plan.label_problems += collection.label_problems
    if collection.label_files and collection.label_files not in plan.label_files:
        plan.label_files.append(collection.label_files)
    plan.notices += collection.notices
    plan.notices += _make_notices(plan, collection)


def _make_notices(plan: Plan, collection: Collection) -> Iterator[str]:
    """Yield what a user should know about a collection that can still be converted."""
    root = collection.root
    absent = (plan.options.episodes or frozenset()) - collection.numbers_found
    if absent:
        yield f"{root}: has no episode {format_ranges(absent)}, which --episodes asks for."

    without_instruction = [survey for survey in collection.episodes if not survey.recording.instruction]
    if without_instruction:
        numbers = format_ranges(survey.location.number or 0 for survey in without_instruction)
        yield f"{root}: episode {numbers} has no instruction, so its task is {plan.fallback_instruction!r}."

    left_out: set[str] = set()
    for survey in collection.episodes:
        left_out.update(
            name for name, destination in survey.provenance.fields.items() if destination == LEFT_OUT
        )
    if left_out:
        named = ", ".join(sorted(left_out)[:_MAX_FIELDS_NAMED])
        if len(left_out) > _MAX_FIELDS_NAMED:
            named += f" and {len(left_out) - _MAX_FIELDS_NAMED} more"
        yield f"{root}: left out fields that no column is defined for: {named}."
