"""Data set cards. Their `configs` are what makes a folder load in `datasets`."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import cache
from typing import Any

import jinja2
import yaml

from robomme_data.core import paths
from robomme_data.core.digests import Checksum
from robomme_data.core.manifest import ARROW, FOLDER_SUFFIXES, DatasetInfo, fingerprint_of
from robomme_data.core.wording import byte_size, counted

# Stands in while a folder is incomplete. With no card at all, `datasets` would load the files so far.
UNFINISHED_CARD = b"""---
configs:
- config_name: default
  data_files: UNFINISHED-run-robomme-data-convert-again
---
This conversion is unfinished. Run the same `robomme-data convert` command again.
"""


def policy_card(kind: str, info: DatasetInfo, files: Mapping[str, Checksum]) -> bytes:
    pattern = paths.SHARD_PATTERN if kind == ARROW else "data/chunk-*/file-*.parquet"
    return render_card(kind, info, files, {"default": pattern}, tags=[] if kind == ARROW else ["LeRobot"])


def render_card(
    kind: str,
    info: DatasetInfo,
    files: Mapping[str, Checksum],
    configs: Mapping[str, str],
    tags: list[str],
    **facts: Any,
) -> bytes:
    """`configs` maps each config to its files; the first is the default."""
    fingerprint = fingerprint_of(files)
    header = {
        "pretty_name": info.name + FOLDER_SUFFIXES[kind],
        "task_categories": ["robotics"],
        "tags": ["robomme-data", "memory", *tags, *(["synthetic"] if info.synthetic else [])],
        "configs": [
            {
                "config_name": name,
                "default": position == 0,
                # `datasets` keys its cache on this, and so cannot serve the rows of an earlier conversion.
                "description": f"fingerprint {fingerprint}",
                "data_files": [{"split": "train", "path": pattern}],
            }
            for position, (name, pattern) in enumerate(configs.items())
        ],
    }
    body = (
        _templates()
        .get_template(f"{kind}.md.jinja")
        .render(
            info=info,
            folder=header["pretty_name"],
            fingerprint=fingerprint,
            size=byte_size(sum(file.size for file in files.values())),
            colors=Counter((episode.color_rule, episode.color_order) for episode in info.episodes),
            **facts,
        )
    )
    return f"---\n{yaml.safe_dump(header, sort_keys=False, allow_unicode=True)}---\n\n{body}".encode()


def markdown_text(text: object) -> str:
    """Users' text on one line, with nothing left that Markdown or HTML would act on."""
    line = " ".join(str(text).split())
    line = line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*\[\]|#~$]|(?<!\w)_|_(?!\w)|^[-+=]|(?<=\w):(?=//)", r"\\\g<0>", line)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"text": markdown_text, "python": python_string, "counted": counted}
    return environment


def python_string(text: object) -> str:
    """A literal to paste into Python, double-quoted where that needs no escape."""
    literal = repr(str(text))
    return literal if '"' in literal else f'"{literal[1:-1]}"'
