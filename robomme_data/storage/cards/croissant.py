"""Croissant 1.0 metadata, with those Responsible-AI fields that a converter can vouch for.

Who collected the data, when, and whom it may show are not in the files, so those fields stay out.
"""

import json
from collections.abc import Iterator
from typing import Any

from robomme_data.core.wording import counted, visible
from robomme_data.storage.cards.facts import FolderFacts, Table
from robomme_data.storage.kinds import ANALYSIS, ARROW, FEATURES, family

_TERMS = (  # the standard context maps each to the same name under cr:
    *("citeAs", "column", "equivalentProperty", "extract", "field", "fileObject", "fileProperty", "fileSet"),
    *("format", "includes", "isLiveDataset", "jsonPath", "key", "md5", "parentField", "path", "recordSet"),
    *("references", "regex", "repeated", "replace", "samplingRate", "separator", "source", "subField"),
    "transform",
)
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
    **{term: f"cr:{term}" for term in _TERMS},
}
_DATA_TYPES = {
    "image": "sc:ImageObject",
    "text": "sc:Text",
    "boolean": "sc:Boolean",
    "integer": "sc:Integer",
    "float": "sc:Float",
}
_REPOSITORY = "repository"
_SUBJECTS = {
    ANALYSIS: "The answers to robot demonstrations",
    FEATURES: "Image features of robot demonstrations",
}


def croissant(facts: FolderFacts) -> bytes:
    """The `croissant.json` of a local folder."""
    info, license = facts.info, facts.authorship.license
    size = f"{counted(len(info.episodes), 'episode')}, {counted(info.rows, 'row')}"
    subject = _SUBJECTS.get(family(facts.kind), "Robot demonstrations")
    file_sets = [_file_set(f"{table.name}-files", table.pattern, facts.media_type) for table in facts.tables]
    if facts.has_videos:
        file_sets.append(_file_set("videos", "videos/*/*/*.mp4", "video/mp4"))
    return _to_bytes(
        {
            "@context": _CONTEXT,
            "@type": "sc:Dataset",
            "conformsTo": "http://mlcommons.org/croissant/1.0",
            "name": visible(facts.name),
            "description": f"{subject} for policies with memory: {size}.",
            "identifier": facts.fingerprint,
            "citeAs": f"{visible(facts.name)}, robomme-data fingerprint {facts.fingerprint}",
            "keywords": ["robotics", *facts.tags],
            **({"license": license} if license else {}),
            **_responsible_ai(facts),
            "distribution": file_sets,
            "recordSet": [_record_set(table) for table in facts.tables if table.columns],
        }
    )


def hosted_at(document: bytes, url: str) -> bytes:
    """The same metadata for a copy in the git repository at `url`."""
    content = json.loads(document)
    repository = {
        "@type": "cr:FileObject",
        "@id": _REPOSITORY,
        "contentUrl": url,
        "encodingFormat": "git+https",
        "sha256": "main",  # Croissant's convention for a repository, which has no checksum
    }
    file_sets = [
        files | {"containedIn": {"@id": _REPOSITORY}}
        for files in content["distribution"]
        if files["@id"] != _REPOSITORY
    ]
    return _to_bytes(content | {"url": url, "distribution": [repository, *file_sets]})


def _to_bytes(content: dict[str, Any]) -> bytes:
    return f"{json.dumps(content, indent=1)}\n".encode()


def _file_set(name: str, pattern: str, media_type: str) -> dict[str, Any]:
    return {"@type": "cr:FileSet", "@id": name, "encodingFormat": media_type, "includes": pattern}


def _record_set(table: Table) -> dict[str, Any]:
    fields = [
        {
            "@type": "cr:Field",
            "@id": f"{table.name}/{column.name}",
            "dataType": _DATA_TYPES[column.dtype],
            **({"repeated": True} if column.is_list else {}),
            "source": {"fileSet": {"@id": f"{table.name}-files"}, "extract": {"column": column.name}},
        }
        for column in table.columns
    ]
    return {"@type": "cr:RecordSet", "@id": table.name, "field": fields}


def _responsible_ai(facts: FolderFacts) -> dict[str, Any]:
    use = (
        "Analysis, and training targets. It holds the answers, so no policy may read it at evaluation."
        if facts.holds_answers
        else "Training and studying robot policies that must remember earlier observations."
    )
    fields: dict[str, Any] = {
        "rai:dataUseCases": [use],
        "rai:dataPreprocessingProtocol": list(_preprocessing(facts)),
        "rai:dataLimitations": list(_limitations(facts)),
    }
    if facts.info.synthetic:
        fields["rai:dataCollection"] = "Drawn by `robomme-data demo`. No robot or simulator was involved."
    if facts.holds_answers:
        fields["rai:dataAnnotationProtocol"] = ["The labels are the source's own, cut to the stored rows."]
    return fields


def _preprocessing(facts: FolderFacts) -> Iterator[str]:
    yield facts.origin
    if facts.kind == ANALYSIS:
        return
    if not facts.holds_answers:
        yield "Scene fields, seeds and subtask texts were left out."
    kept = [visible(extra.column) for extra in facts.info.features.extras if extra.is_kept]
    if kept and facts.kind == ARROW:
        yield f"These columns of the source were kept, and may hold an answer: {', '.join(kept)}."
    if swapped := sum(episode.color_order == "bgr" for episode in facts.info.episodes):
        yield f"In {counted(swapped, 'episode')}, frames with red and blue swapped were corrected."
    if facts.has_videos:
        yield "The frames were encoded as video, which is lossy."


def _limitations(facts: FolderFacts) -> Iterator[str]:
    yield "Rows are steps at a stated rate, so seconds are nominal."
    if facts.kind == ANALYSIS:
        return
    yield "An episode's number and length can give its answer away, so neither belongs in a policy's input."
    if facts.info.pairing == "action_first":
        yield "A row's observation was recorded after the row's action, and shows its result."
    if assumed := sum(episode.color_rule == "assumed" for episode in facts.info.episodes):
        yield f"The colour order of {counted(assumed, 'episode')} is assumed."
