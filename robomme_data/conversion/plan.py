"""From a source path to the data sets that it will give. Nothing is written here."""

import hmac
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from robomme_data.conversion.colors import ColorVerdict, color_verdicts
from robomme_data.conversion.notices import source_notices
from robomme_data.conversion.options import Options
from robomme_data.conversion.selection import keep_extras, require_tasks_found, select_columns
from robomme_data.core.digests import digest_of
from robomme_data.core.errors import DataError, Problem, UsageError
from robomme_data.core.features import Features, group_of
from robomme_data.core.wording import number_ranges
from robomme_data.media.video_settings import DEFAULT_CRF, VideoCodec, VideoSettings
from robomme_data.sources.collection_survey import CollectionSurvey, survey_collections
from robomme_data.sources.discovery import Discovery
from robomme_data.sources.identity import Identity, identify, instruction_from, tasks_in_path
from robomme_data.sources.labelling import join_sidecars
from robomme_data.sources.survey import Survey, Surveyor
from robomme_data.sources.tree import Tree
from robomme_data.specs.spec import TaskSpec, built_in_specs, load_spec


@dataclass(frozen=True)
class PlannedEpisode:
    survey: Survey
    identity: Identity
    task: str  # the instruction that policies get
    color: ColorVerdict
    key: str  # names its receipt
    collection: str = ""  # in a merged dataset, tells the collections apart by their content


@dataclass
class Plan:
    """One data set."""

    name: str
    features: Features
    clocks: dict[str, Fraction]
    episodes: list[PlannedEpisode]  # in the order of `episode_index`
    problems: list[Problem] = field(default_factory=list)  # each costs an episode
    label_problems: list[Problem] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    blind_key: str | None = None
    video_codec: VideoCodec = "h264"
    crf: int = DEFAULT_CRF["h264"]

    @property
    def video(self) -> VideoSettings:
        return VideoSettings(int(self.clocks["declared"]), self.video_codec, self.crf)

    def field_destinations(self) -> dict[str, str]:
        """Every key of the source, and where it goes."""
        fields = {
            key: to for episode in self.episodes for key, to in episode.survey.provenance.fields.items()
        }
        recorded = {camera for episode in self.episodes for camera in episode.survey.samples}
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
        tasks = {episode.task for episode in self.episodes}
        return [spec for spec in built_in_specs().values() if any(map(spec.matches_instruction, tasks))]

    def blind(self, key: str) -> None:
        """Order the episodes by a keyed hash, since a public shuffle would hide nothing."""

        def rank(episode: PlannedEpisode) -> bytes:
            source = f"{episode.collection}/{episode.survey.location.number}"
            return hmac.digest(key.encode(errors="replace"), source.encode(), "sha256")

        self.blind_key = key
        self.episodes.sort(key=rank)


@dataclass
class Planning:
    plans: list[Plan]
    problems: list[Problem]  # of collections in which no episode could be read
    notices: list[str]

    @property
    def all_problems(self) -> list[Problem]:
        in_plans = [problem for plan in self.plans for problem in plan.problems + plan.label_problems]
        return list(dict.fromkeys(self.problems + in_plans))


def make_plans(tree: Tree, found: Discovery, options: Options, surveyor: Surveyor) -> Planning:
    spec = load_spec(options.task_spec) if options.task_spec else None
    if not options.tasks:
        _require_one_collection_for_a_name(tree, len(found.collections), options)
    planning, surveys, tasks_found = Planning([], list(found.problems), list(found.notices)), [], set()
    for survey in survey_collections(tree, found.collections, options.episodes, surveyor):
        join_sidecars(survey)
        tasks = (
            tasks_in_path(survey.collection) | {identify(survey, None).task}
            if survey.episodes
            else {*options.tasks}
        )
        tasks_found |= tasks
        if options.tasks and tasks.isdisjoint(options.tasks):
            continue
        select_columns(survey, options)
        if survey.episodes:
            surveys.append(survey)
        elif survey.problems:
            planning.problems += survey.problems + survey.label_problems
        else:
            numbers = number_ranges(survey.numbers_found)
            cause = f"--episodes selects none of its episodes, which are {numbers}"
            planning.problems.append(Problem(survey.collection.root, cause))
    _require_one_collection_for_a_name(tree, len(surveys), options)
    if not planning.problems:
        require_tasks_found(options.tasks, tasks_found)

    if options.merge and surveys:
        planning.plans = [_merged(options.merge, surveys, spec, options)]
        planning.plans[0].problems += planning.problems  # they may be episodes of this dataset
    else:
        identities = [identify(survey, spec) for survey in surveys]
        names = _names(identities, options.name)
        planning.plans = [_plan(*each, options) for each in zip(names, surveys, identities, strict=True)]
    return planning


def _require_one_collection_for_a_name(tree: Tree, collections: int, options: Options) -> None:
    if options.name and collections > 1:
        raise UsageError(
            f"{tree.source} holds {collections} collections; --name fits one, --merge joins them"
        )


def _names(identities: Sequence[Identity], given: str | None) -> list[str]:
    """The plainest names that differ, even on a file system that ignores case."""
    candidates = [[given] if given else identity.name_candidates() for identity in identities]
    while True:
        taken = Counter(names[0].casefold() for names in candidates)
        clashing = [index for index, names in enumerate(candidates) if taken[names[0].casefold()] > 1]
        if not clashing:
            return [names[0] for names in candidates]
        if any(len(candidates[index]) == 1 for index in clashing):
            cause, advice = "its name clashes with another collection's", "Convert each alone, with --name."
            raise DataError(*(Problem(identities[index].root, cause, advice=advice) for index in clashing))
        for index in clashing:
            del candidates[index][0]


def _plan(name: str, collection: CollectionSurvey, identity: Identity, options: Options) -> Plan:
    surveys = collection.episodes
    standard = _most_typical(surveys)
    features = standard.features
    plan = Plan(name, features, {}, [], collection.problems, collection.label_problems, collection.notices)
    fallback = instruction_from(name)
    for survey, color in zip(surveys, color_verdicts(surveys, options.color_order), strict=True):
        if differences := _differences(survey, standard):
            cause = f"unlike {standard.location.file.name}, {'; '.join(differences)}"
            plan.problems.append(Problem(survey.location.file, cause, survey.location.group))
            continue
        plan.clocks = {**survey.clocks, **plan.clocks}
        key = digest_of(survey.signature, features, color.order)[:32]
        plan.episodes.append(PlannedEpisode(survey, identity, survey.instruction or fallback, color, key))
    if options.fps:
        plan.clocks["declared"] = Fraction(int(options.fps))
    plan.video_codec, plan.crf = options.video_codec, options.effective_crf
    plan.notices += source_notices(collection, options, fallback)
    return plan


def _most_typical(surveys: Sequence[Survey]) -> Survey:
    """The majority sets the standard, so that the odd episode is the one named. A tie goes to the fuller."""

    def kind(survey: Survey) -> tuple[Features, Fraction]:
        return survey.features, survey.clocks["sim"]

    counts = Counter(map(kind, surveys))
    return max(
        surveys, key=lambda each: (counts[kind(each)], len(each.features.cameras), len(each.features.extras))
    )


def _differences(survey: Survey, standard: Survey) -> list[str]:
    rates = [
        f"the {name} rate (frequency) is {survey.clocks[name]}, not {standard.clocks[name]}"
        for name in ("declared", "sim")
        if survey.clocks[name] != standard.clocks[name]
    ]
    ours, theirs = survey.provenance.pairing, standard.provenance.pairing
    pairings = [f"observation and action are paired {ours}, not {theirs}"] if ours != theirs else []
    return [*survey.features.differences(standard.features), *rates, *pairings]


def _merged(
    name: str, collections: Sequence[CollectionSurvey], spec: TaskSpec | None, options: Options
) -> Plan:
    notices = _keep_common_extras(name, collections)
    plans = [_plan(name, each, identify(each, spec), options) for each in collections]
    standard = plans[0].episodes[0]
    disagreements = []
    for first in (plan.episodes[0] for plan in plans):
        if differences := _differences(first.survey, standard.survey):
            other = f"{standard.identity.task} ({standard.identity.root})"
            cause = f"cannot be merged with {other}: {'; '.join(differences)}"
            disagreements.append(Problem(first.identity.root, cause, first.identity.task))
    if disagreements:
        raise DataError(*disagreements)

    plans.sort(key=_content)  # the order of the folders would let a path into the policy folders
    merged = replace(plans[0], episodes=[], problems=[], label_problems=[], notices=notices)
    uses: Counter[str] = Counter()  # two collections may hold like episodes, and each needs its own receipt
    for position, plan in enumerate(plans):
        merged.clocks = plan.clocks | merged.clocks
        merged.episodes += [
            replace(
                each, key=f"{each.key}-{uses[each.key]}", collection=str(position) if len(plans) > 1 else ""
            )
            for each in plan.episodes
        ]
        uses.update(episode.key for episode in plan.episodes)
        merged.problems += plan.problems
        merged.label_problems += plan.label_problems
        merged.notices += plan.notices
    return merged


def _content(plan: Plan) -> list[tuple[str, str, str]]:
    return [(episode.task, episode.survey.signature, episode.color.order) for episode in plan.episodes]


def _keep_common_extras(name: str, collections: Sequence[CollectionSurvey]) -> list[str]:
    """Depth, poses or matrices that only some tasks have do not stand in the way of a merge."""
    extras = [set(_most_typical(each.episodes).features.extras) for each in collections]
    uneven = set.union(*extras) - set.intersection(*extras)
    for collection in collections if uneven else ():
        keep_extras(
            collection, {extra for each in collection.episodes for extra in each.features.extras} - uneven
        )
    listed = ", ".join(sorted({extra.column for extra in uneven}))
    return (
        [f"{name}: left out {listed}, which not all of the merged collections have alike."] if uneven else []
    )
