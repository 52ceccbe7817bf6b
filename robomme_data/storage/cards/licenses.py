"""List the licence identifiers that the Hugging Face Hub accepts on a card."""

import re
from difflib import get_close_matches

_IDENTIFIERS = """
    apache-2.0 mit bsd bsd-2-clause bsd-3-clause bsd-3-clause-clear isc zlib cc cc0-1.0 cc-by-2.0
    cc-by-2.5 cc-by-3.0 cc-by-4.0 cc-by-sa-3.0 cc-by-sa-4.0 cc-by-nc-2.0 cc-by-nc-3.0 cc-by-nc-4.0
    cc-by-nd-4.0 cc-by-nc-nd-3.0 cc-by-nc-nd-4.0 cc-by-nc-sa-2.0 cc-by-nc-sa-3.0 cc-by-nc-sa-4.0
    cdla-sharing-1.0 cdla-permissive-1.0 cdla-permissive-2.0 c-uda odc-by odbl pddl gpl gpl-2.0 gpl-3.0
    agpl-3.0 lgpl lgpl-2.1 lgpl-3.0 lgpl-lr gfdl afl-3.0 artistic-2.0 bsl-1.0 ecl-2.0 epl-1.0 epl-2.0
    etalab-2.0 eupl-1.1 eupl-1.2 lppl-1.3c mpl-2.0 ms-pl ncsa ofl-1.1 osl-3.0 postgresql wtfpl openrail
    openrail++ bigscience-openrail-m bigscience-bloom-rail-1.0 bigcode-openrail-m creativeml-openrail-m
    openmdw-1.0 openmdw-1.1 apple-amlr apple-ascl h-research intel-research deepfloyd-if-license
    fair-noncommercial-research-license grok2-community gemma llama2 llama3 llama3.1 llama3.2 llama3.3
    llama4 unlicense unknown other
"""
HUB_LICENSES = tuple(_IDENTIFIERS.split())


def suggest_license(unknown: str) -> str:
    """Return advice on what to pass to `--license` instead of an identifier that the Hub does not know."""
    advice = "Pass --license an identifier such as cc-by-4.0 or mit, or `other` for your own terms."
    identifiers = {_simplify(identifier): identifier for identifier in HUB_LICENSES}
    closest = get_close_matches(_simplify(unknown), identifiers, n=1)
    if closest:
        return f"Did you mean {identifiers[closest[0]]}? {advice}"
    return advice


def _simplify(identifier: str) -> str:
    """Remove what people write in several ways, so that `Apache License 2.0` becomes `apache2`."""
    # The plus signs stay, because "openrail++" and "openrail" are different licences.
    return re.sub(r"\blicen[cs]e\b|\.0\b|[^\w+]|_", "", identifier.lower())
