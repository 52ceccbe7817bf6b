"""From a source path to the data sets that it will give. Nothing is written here."""

import hmac
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path

from robomme_data.conversion.colors import ColorVerdict, color_verdicts
from robomme_data.conversion.notices import source_notices
from robomme_data.conversion.options import Options
from robomme_data.core.digests import digest_of
from robomme_data.core.errors import DataError, Problem, UsageError, unknown_choice
from robomme_data.core.features import Features
from robomme_data.core.wording import number_ranges
from robomme_data.media.video_settings import DEFAULT_CRF, VideoCodec, VideoSettings
from robomme_data.sources.collection_survey import CollectionSurvey, survey_collections
from robomme_data.sources.discovery import Collection, discover
from robomme_data.sources.identity import Identity, identify
from robomme_data.sources.labelling import join_sidecars
from robomme_data.sources.survey import Survey, Surveyor, survey_one_by_one
from robomme_data.specs.spec import TaskSpec, built_in_specs, load_spec


@dataclass(frozen=True)
class PlannedEpisode:
    survey: Survey
    identity: Identity
    task: str  # the instruction that policies get
    color: ColorVerdict
    key: str  # names its receipt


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
        return {
            key: "left out (--cameras)" if fields[key].endswith(unselected) else fields[key]
            for key in sorted(fields)
        }

    def public_specs(self, *, given: bool) -> list[TaskSpec]:
        """Those that a policy card may tell of: a spec found by scene keys or by a path would betray them."""
        if given:
            return [episode.identity.spec for episode in self.episodes[:1] if episode.identity.spec]
        tasks = {episode.task for episode in self.episodes}
        return [spec for spec in built_in_specs().values() if any(map(spec.matches_instruction, tasks))]

    def blind(self, key: str) -> None:
        """Order the episodes by a keyed hash, since a public shuffle would hide nothing."""

        def rank(episode: PlannedEpisode) -> bytes:
            source = f"{episode.identity.task if merged else ''}/{episode.survey.location.number}"
            return hmac.digest(key.encode(errors="replace"), source.encode(errors="replace"), "sha256")

        merged = len({episode.identity for episode in self.episodes}) > 1
        self.blind_key = key
        self.episodes.sort(key=rank)


@dataclass
class Planning:
    collections: list[Collection]
    plans: list[Plan]
    problems: list[Problem]  # of collections in which no episode could be read
    notices: list[str]

    @property
    def all_problems(self) -> list[Problem]:
        in_plans = [problem for plan in self.plans for problem in plan.problems + plan.label_problems]
        return list(dict.fromkeys(self.problems + in_plans))


def make_plans(source: Path, options: Options, surveyor: Surveyor = survey_one_by_one) -> Planning:
    spec = load_spec(options.task_spec) if options.task_spec else None
    found = discover(source)
    if options.name and len(found.collections) > 1:
        raise UsageError(
            f"{source} holds {len(found.collections)} collections; --name fits one, --merge joins them"
        )
    notices = [f"{path}: an unopened archive, which was not converted." for path in found.unopened_archives]
    planning = Planning(found.collections, [], [], notices)

    surveys = []
    for survey in survey_collections(found.collections, options.episodes, surveyor):
        join_sidecars(survey)
        if survey.episodes:
            surveys.append(survey)
        elif survey.problems:
            planning.problems += survey.problems + survey.label_problems
        else:
            numbers = number_ranges(survey.numbers_found)
            cause = f"--episodes selects none of its episodes, which are {numbers}"
            planning.problems.append(Problem(survey.collection.root, cause))

    identities = [identify(survey, spec) for survey in surveys]
    names = [options.merge] * len(surveys) if options.merge else _names(identities, options.name)
    plans = [_plan(*arguments, options) for arguments in zip(names, surveys, identities, strict=True)]
    planning.plans = [_merged(plans)] if options.merge and plans else plans
    return planning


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
    surveys = _with_cameras(collection.episodes, options.cameras)
    standard = _most_typical(surveys)
    features = standard.features
    plan = Plan(name, features, {}, [], collection.problems, collection.label_problems, collection.notices)
    # With --name, the fallback comes from it, so that moving the source changes nothing.
    fallback = (options.name or identity.task).replace("_", " ")
    for survey, color in zip(surveys, color_verdicts(surveys, options.color_order), strict=True):
        if differences := _differences(survey, standard):
            cause = f"unlike {standard.location.file.name}, {'; '.join(differences)}"
            plan.problems.append(Problem(survey.location.file, cause, survey.location.group))
            continue
        plan.clocks = {**survey.clocks, **plan.clocks}
        key = digest_of(identity.task if options.merge else "", survey.signature, features, color.order)[:32]
        plan.episodes.append(PlannedEpisode(survey, identity, survey.instruction or fallback, color, key))
    if options.fps:
        plan.clocks["declared"] = Fraction(int(options.fps))
    plan.video_codec, plan.crf = options.video_codec, options.effective_crf
    plan.notices += source_notices(collection, options, fallback)
    return plan


def _with_cameras(surveys: list[Survey], cameras: Sequence[str] | None) -> list[Survey]:
    if cameras is None:
        return surveys
    recorded = dict.fromkeys(name for survey in surveys for name in survey.features.camera_names)
    for camera in cameras:
        if camera not in recorded:
            raise unknown_choice("camera", camera, recorded)
    return [replace(survey, features=survey.features.with_cameras(cameras)) for survey in surveys]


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
    return [*survey.features.differences(standard.features), *rates]


def _merged(plans: Sequence[Plan]) -> Plan:
    merged = replace(plans[0], episodes=[], problems=[], label_problems=[], notices=[])
    standard, disagreements = plans[0].episodes[0], []
    for position, plan in enumerate(plans):
        if differences := _differences(plan.episodes[0].survey, standard.survey):
            first = f"{standard.identity.task} ({standard.identity.root})"
            cause = f"cannot be merged with {first}: {'; '.join(differences)}"
            disagreements.append(
                Problem(plan.episodes[0].identity.root, cause, plan.episodes[0].identity.task)
            )
        merged.clocks = plan.clocks | merged.clocks
        merged.episodes += _with_distinct_keys(plan.episodes, plans[:position])
        merged.problems += plan.problems
        merged.label_problems += plan.label_problems
        merged.notices += plan.notices
    if disagreements:
        raise DataError(*disagreements)
    return merged


def _with_distinct_keys(episodes: list[PlannedEpisode], earlier: Sequence[Plan]) -> list[PlannedEpisode]:
    """Two collections may hold like episodes, and each needs a receipt of its own."""
    uses = Counter(episode.key for plan in earlier for episode in plan.episodes)
    return [replace(episode, key=f"{episode.key}-{uses[episode.key]}") for episode in episodes]
