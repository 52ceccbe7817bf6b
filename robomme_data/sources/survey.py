"""Survey the episodes: take a quick first look at each, so that a conversion can be planned and checked.

A large survey uses all cores. A file is not surveyed again until it changes.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from robomme_data.core.digests import digest_values
from robomme_data.core.errors import Problem
from robomme_data.core.files import ENCODING_VERSION, write_atomically
from robomme_data.core.processes import count_usable_cores, open_process_pool
from robomme_data.sources.source import Collection, FileSet, Findings, Source, Survey
from robomme_data.sources.survey_job import SurveyJob, SurveyResult, survey_file_set
from robomme_data.sources.tree import Tree

_FILE_SETS_WORTH_A_WORKER = 100  # Fewer file sets are surveyed in less time than a worker takes to start.
_BYTES_WORTH_A_WORKER = 2 << 30  # A survey may look at every frame, or at a hundred episodes in one file.
_JOBS_PER_MESSAGE = 16
_CACHE_FOLDER = ".surveys"  # No dataset's name starts with a dot.


class _FileSetId(NamedTuple):
    """The identity of a file set. The first file is not enough, because file sets may share files."""

    first_file: Path
    number: int | None


class Surveyor:
    """The surveyor of the collections in one tree. It reuses the results of earlier runs.

    Only `remember` writes to the cache, so a run that is refused writes no file.

    Args:
        tree: The files.
        private: The folder that holds the cache. Without it, nothing is kept between runs.
        workers: The most processes to use. None means one for each core.
        executor: An executor to use in place of new processes.
    """

    def __init__(
        self,
        tree: Tree,
        private: Path | None = None,
        workers: int | None = 1,
        executor: Executor | None = None,
    ) -> None:
        self.tree = tree
        self._cache_folder = None if private is None else private / _CACHE_FOLDER
        self._workers = workers or count_usable_cores()
        self._executor = executor
        self._unsaved: dict[_FileSetId, SurveyResult] = {}
        self._previous_survey: Survey | None = None

    def survey(self, collections: Sequence[Collection], selected: frozenset[int] | None) -> None:
        """Fill in the findings of each collection, with its episodes in the order of their numbers.

        Args:
            collections: The collections to survey.
            selected: The numbers of the episodes to survey, or None for all. Other episodes may be damaged,
                so a file that is named after one of them is not even opened.
        """
        wanted: list[tuple[Collection, FileSet]] = []
        for collection in collections:
            for file_set in collection.file_sets:
                if file_set.number is not None:
                    collection.numbers_found.add(file_set.number)
                if selected is None or file_set.number is None or file_set.number in selected:
                    wanted.append((collection, file_set))

        self.tree.fetch(file for _, file_set in wanted for file in file_set.files + file_set.side_files)
        jobs = [self._make_job(collection.source, file_set, selected) for collection, file_set in wanted]
        results = self._get_results(jobs)
        for (collection, _), job in zip(wanted, jobs, strict=True):
            collection.extend(_attach_to_job(results[job.key], job))

        for collection in collections:
            _sort_and_drop_duplicates(collection)
            _drop_other_layouts(collection)
            if collection.episodes:
                # The source that read the files may not be the one that their names suggested.
                source: Source = collection.episodes[0].location.source
                source.complete(self.tree, collection)

    def has_surveyed(self, file_set: FileSet) -> bool:
        """Return whether an earlier run surveyed this file set, even if its files have changed since."""
        path = self._get_cache_path(_identify(file_set))
        return path is not None and path.exists()

    def remember(self) -> None:
        """Write the new results to the cache."""
        for file_set_id, result in list(self._unsaved.items()):
            path = self._get_cache_path(file_set_id)
            if path is None or not _is_worth_caching(file_set_id.first_file, result.findings):
                continue
            del self._unsaved[file_set_id]
            with suppress(ValueError):  # JSON cannot hold a path that is not Unicode. It is surveyed again.
                write_atomically(path, result.model_dump_json().encode())

    def _make_job(self, source: Source, file_set: FileSet, selected: frozenset[int] | None) -> SurveyJob:
        alternatives = [
            other
            for other in self.tree.names.sources
            if other is not source and other.suffixes == source.suffixes
        ]
        if file_set.number is not None:
            selected = None  # Its only episode is selected, so one result serves every selection.
        file_states = [(file.path, file.state) for file in file_set.files + file_set.side_files]
        numbers = None if selected is None else sorted(selected)
        sources = (source, *alternatives)
        # A result names its source by an index, which a release with more sources would misread.
        versions = [(type(candidate).__name__, candidate.version) for candidate in sources]
        key = digest_values(ENCODING_VERSION, versions, file_states, file_set.notes, numbers)
        return SurveyJob(file_set, sources, selected, key)

    def _get_results(self, jobs: Sequence[SurveyJob]) -> dict[str, SurveyResult]:
        """Return each job's result by its key. Unpack and survey only the files that are not in the cache."""
        results = {}
        new_jobs = []
        for job in jobs:
            cached = self._load_cached(job)
            if cached is None:
                new_jobs.append(job)
            else:
                results[job.key] = cached

        unpacker = self.tree.unpacker
        unpacker.unpack(file for job in new_jobs for file in job.file_set.side_files)
        batch_size = choose_unpacking_batch_size([job.file_set for job in new_jobs], self._workers)
        for batch in unpacker.unpack_in_batches(new_jobs, lambda job: job.file_set.files, batch_size):
            for job, problems in batch.failed:
                findings = Findings(problems=list(problems))
                results[job.key] = SurveyResult(key=job.key, source=0, findings=findings)
            for job, result in zip(batch.ready, self._run_jobs(batch.ready), strict=True):
                self._share_equal_values(result.findings)
                results[job.key] = result
                self._unsaved[_identify(job.file_set)] = result
        return results

    def _load_cached(self, job: SurveyJob) -> SurveyResult | None:
        file_set_id = _identify(job.file_set)
        result = self._unsaved.get(file_set_id)
        path = self._get_cache_path(file_set_id)
        if result is None and path is not None:
            with suppress(OSError, ValueError):  # A missing or damaged entry is simply made again.
                result = SurveyResult.model_validate_json(path.read_bytes())
                self._share_equal_values(result.findings)
        if result is None or result.key != job.key:
            return None
        return result

    def _get_cache_path(self, file_set_id: _FileSetId) -> Path | None:
        if self._cache_folder is None:
            return None
        return self._cache_folder / f"{digest_values(file_set_id)[:32]}.json"

    def _run_jobs(self, jobs: Sequence[SurveyJob]) -> Iterator[SurveyResult]:
        first_files = [job.file_set.files[0] for job in jobs]
        sizes = {file.path: file.size for file in first_files}  # Jobs may share a file, which counts once.
        useful_workers = max(
            len(jobs) // _FILE_SETS_WORTH_A_WORKER, sum(sizes.values()) // _BYTES_WORTH_A_WORKER
        )
        workers = min(self._workers, len(jobs), useful_workers)
        if workers < 2:
            yield from map(survey_file_set, jobs)
            return
        has_many_jobs = len(jobs) >= workers * _FILE_SETS_WORTH_A_WORKER
        with open_process_pool(workers, self._executor) as pool:
            yield from pool.map(survey_file_set, jobs, chunksize=_JOBS_PER_MESSAGE if has_many_jobs else 1)

    def _share_equal_values(self, findings: Findings) -> None:
        """Let episodes with equal schemas and fields share one copy, so that memory use stays small."""
        for index, survey in enumerate(findings.episodes):
            previous = self._previous_survey or survey
            recording = survey.recording
            if recording.schema == previous.recording.schema:
                recording = replace(recording, schema=previous.recording.schema)
            provenance = survey.provenance
            if provenance.fields == previous.provenance.fields:
                provenance = replace(provenance, fields=previous.provenance.fields)
            self._previous_survey = replace(survey, recording=recording, provenance=provenance)
            findings.episodes[index] = self._previous_survey


def choose_unpacking_batch_size(file_sets: Sequence[FileSet], workers: int) -> int:
    """Return how many file sets to unpack together: one for each worker, if each is a single episode.

    A file set of many episodes is enough work for all workers and may be huge, so it is unpacked alone.
    """
    are_single_episodes = all(file_set.number is not None for file_set in file_sets)
    return workers if are_single_episodes else 1


def _identify(file_set: FileSet) -> _FileSetId:
    return _FileSetId(file_set.files[0].path, file_set.number)


def _attach_to_job(result: SurveyResult, job: SurveyJob) -> Findings:
    """Make the surveys refer to this run's files and source. An earlier run unpacked the files elsewhere."""
    files_by_path = {file.path: file for file in job.file_set.files}
    surveys = []
    for survey in result.findings.episodes:
        location = replace(
            survey.location,
            files=tuple(files_by_path[file.path] for file in survey.location.files),
            source=job.sources[result.source],
            notes=job.file_set.notes,
        )
        surveys.append(replace(survey, location=location))
    return replace(result.findings, episodes=surveys)


def _is_worth_caching(file: Path, findings: Findings) -> bool:
    """Return whether to cache these findings. A fault may be temporary, so most are not cached."""
    if findings.problems or findings.label_problems:
        return False
    has_minor_fault = findings.notices or any(survey.provenance.unreadable for survey in findings.episodes)
    is_in_archive = not file.exists()  # Unpacking it again would cost too much for a minor fault.
    return is_in_archive or not has_minor_fault


def _sort_and_drop_duplicates(collection: Collection) -> None:
    """Sort the episodes by number. If several share a number, keep the one with the shortest file name."""
    surveys = sorted(
        collection.episodes, key=lambda survey: (survey.recording.number or 0, len(survey.location.file.name))
    )
    collection.episodes = []
    files_by_number: dict[int, Path] = {}
    for survey in surveys:
        location = survey.location
        if location.number in files_by_number:
            cause = f"a second episode {location.number}, beside {files_by_number[location.number].name}"
            collection.problems.append(Problem(location.file, cause, advice="Move one away."))
            continue
        collection.episodes.append(survey)
        if location.number is not None:
            files_by_number[location.number] = location.file


def _drop_other_layouts(collection: Collection) -> None:
    """Keep the episodes of the source that read the most. Only one source can complete a collection."""
    if not collection.episodes:
        return
    surveys = collection.episodes
    usual_source = mode(survey.location.source for survey in surveys)
    collection.episodes = [survey for survey in surveys if survey.location.source is usual_source]
    cause = f"has another benchmark's file layout than {collection.episodes[0].location.file.name} beside it"
    for survey in surveys:
        if survey.location.source is not usual_source:
            collection.problems.append(Problem(survey.location.file, cause, advice="Move one away."))
