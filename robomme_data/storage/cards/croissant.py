"""Render a folder's `croissant.json`, which is metadata in the format Croissant 1.0.

It has only the Responsible-AI fields that a converter can know. The source files do not say who collected
the data, when, or whether it shows people, so those fields are left out.
"""

import json
from collections.abc import Iterator
from typing import Any

from robomme_data.core.wording import format_count, make_printable
from robomme_data.storage.cards.facts import Column, FolderFacts, Table
from robomme_data.storage.kinds import ANALYSIS, ARROW, FEATURES, get_family

# Croissant's standard context maps each of these terms to the same name with the prefix "cr:".
_TERMS = """
    citeAs column equivalentProperty extract field fileObject fileProperty fileSet format includes
    isLiveDataset jsonPath key md5 parentField path recordSet references regex repeated replace samplingRate
    separator source subField transform
"""
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    **{term: f"cr:{term}" for term in _TERMS.split()},
}
_DATA_TYPES = {
    "image": "sc:ImageObject",
    "text": "sc:Text",
    "boolean": "sc:Boolean",
    "integer": "sc:Integer",
    "float": "sc:Float",
}
_REPOSITORY_ID = "repository"
_SUBJECTS = {
    ANALYSIS: "The answers to robot demonstrations",
    FEATURES: "Image features of robot demonstrations",
}


def render_croissant(facts: FolderFacts) -> bytes:
    """Return the `croissant.json` of a local folder."""
    name = make_printable(facts.name)
    subject = _SUBJECTS.get(get_family(facts.kind), "Robot demonstrations")
    size = f"{format_count(len(facts.info.episodes), 'episode')}, {format_count(facts.info.rows, 'row')}"
    document: dict[str, Any] = {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": name,
        "description": f"{subject} for policies with memory: {size}.",
        "identifier": facts.fingerprint,
        "citeAs": f"{name}, robomme-data fingerprint {facts.fingerprint}",
        "keywords": ["robotics", *facts.tags],
    }
    if facts.credits:
        document["isBasedOn"] = [make_printable(work) for work in facts.credits]
    if facts.citations:
        document["citation"] = facts.citations
    if facts.authorship.license:
        document["license"] = facts.authorship.license
    document |= _build_responsible_ai_fields(facts)
    document["distribution"] = _build_file_sets(facts)
    document["recordSet"] = [_build_record_set(table) for table in facts.tables if table.columns]
    return _to_bytes(document)


def add_hub_url(croissant: bytes, url: str) -> bytes:
    """Return the same metadata for a copy of the folder in the git repository at `url`."""
    document = json.loads(croissant)
    repository = {
        "@type": "cr:FileObject",
        "@id": _REPOSITORY_ID,
        "contentUrl": url,
        "encodingFormat": "git+https",
        "sha256": "main",  # A repository has no checksum, and this is Croissant's convention for one.
    }
    # A folder that was downloaded from the Hub names its old repository, which is replaced.
    file_sets = [entry for entry in document["distribution"] if entry["@id"] != _REPOSITORY_ID]
    for file_set in file_sets:
        file_set["containedIn"] = {"@id": _REPOSITORY_ID}
    document["url"] = url
    document["distribution"] = [repository, *file_sets]
    return _to_bytes(document)


def _to_bytes(document: dict[str, Any]) -> bytes:
    return f"{json.dumps(document, indent=1)}\n".encode()


def _build_file_sets(facts: FolderFacts) -> list[dict[str, Any]]:
    file_sets = []
    for table in facts.tables:
        file_sets.append(_build_file_set(f"{table.name}-files", table.pattern, facts.media_type))
    if facts.has_videos:
        file_sets.append(_build_file_set("videos", "videos/*/*/*.mp4", "video/mp4"))
    return file_sets


def _build_file_set(name: str, pattern: str, media_type: str) -> dict[str, Any]:
    return {"@type": "cr:FileSet", "@id": name, "encodingFormat": media_type, "includes": pattern}


def _build_record_set(table: Table) -> dict[str, Any]:
    fields = [_build_field(table, column) for column in table.columns]
    return {"@type": "cr:RecordSet", "@id": table.name, "field": fields}


def _build_field(table: Table, column: Column) -> dict[str, Any]:
    field: dict[str, Any] = {
        "@type": "cr:Field",
        "@id": f"{table.name}/{column.name}",
        "dataType": _DATA_TYPES[column.dtype],
    }
    if column.is_list:
        field["repeated"] = True
    field["source"] = {"fileSet": {"@id": f"{table.name}-files"}, "extract": {"column": column.name}}
    return field


def _build_responsible_ai_fields(facts: FolderFacts) -> dict[str, Any]:
    if facts.holds_answers:
        purpose = (
            "Analysis, and training targets. It holds the answers, so no policy may read it at evaluation."
        )
    else:
        purpose = "Training and studying robot policies that must remember earlier observations."
    fields: dict[str, Any] = {
        "rai:dataUseCases": [purpose],
        "rai:dataPreprocessingProtocol": list(_describe_preprocessing(facts)),
        "rai:dataLimitations": list(_describe_limitations(facts)),
    }
    if facts.info.synthetic:
        fields["rai:dataCollection"] = "Drawn by `robomme-data demo`. No robot or simulator was involved."
    if facts.holds_answers:
        fields["rai:dataAnnotationProtocol"] = ["The labels are the source's own, cut to the stored rows."]
    return fields


def _describe_preprocessing(facts: FolderFacts) -> Iterator[str]:
    yield facts.origin
    if facts.kind == ANALYSIS:
        return
    if not facts.holds_answers:
        yield "Scene fields, seeds and subtask texts were left out."
    kept_columns = [make_printable(extra.column) for extra in facts.info.features.extras if extra.is_kept]
    if kept_columns and facts.kind == ARROW:
        yield f"These columns of the source were kept, and may hold an answer: {', '.join(kept_columns)}."
    swapped_episodes = sum(episode.color_order == "bgr" for episode in facts.info.episodes)
    if swapped_episodes:
        episodes = format_count(swapped_episodes, "episode")
        yield f"In {episodes}, frames with red and blue swapped were corrected."
    if facts.has_videos:
        yield "The frames were encoded as video, which is lossy."


def _describe_limitations(facts: FolderFacts) -> Iterator[str]:
    yield "Rows are steps at a stated rate, so seconds are nominal."
    if facts.kind == ANALYSIS:
        return
    yield "An episode's number and length can reveal its answer, so neither belongs in a policy's input."
    if facts.info.pairing == "action_first":
        yield "A row's observation was recorded after the row's action, and shows its result."
    assumed_episodes = sum(episode.color_rule == "assumed" for episode in facts.info.episodes)
    if assumed_episodes:
        yield f"The colour order of {format_count(assumed_episodes, 'episode')} is assumed."
