"""Find the reasons why a folder must not be published. Nothing here uses the network."""

import re
from collections.abc import Iterator

from robomme_data.auditing.analysis import Analysis
from robomme_data.auditing.checks.leak_scan import scan_policy_folder
from robomme_data.core.errors import Problem
from robomme_data.core.tasks.spec import list_built_in_specs
from robomme_data.storage.cards.authorship import StoredCard
from robomme_data.storage.cards.citations import load_citations
from robomme_data.storage.cards.licenses import HUB_LICENSES, suggest_license
from robomme_data.storage.dataset import Dataset, Folder
from robomme_data.storage.kinds import POLICY, holds_answers
from robomme_data.storage.manifest import CARD_FILE


def check_license(folder: Folder) -> Iterator[Problem]:
    """Report a licence that the Hub does not know. The Hub would refuse it only after the whole upload."""
    card = folder.path / CARD_FILE
    license = StoredCard.read(card).license
    if license is not None and license not in HUB_LICENSES:
        advice = f"Convert again; no episode is encoded again. {suggest_license(license)}"
        yield Problem(card, f"the Hub does not know the licence {license!r}", advice=advice)


def check_features_license(folder: Folder, dataset: Dataset) -> Iterator[Problem]:
    """Report features whose card lacks the licence that their dataset got after `embed` ran."""
    frames = dataset.find_current(POLICY) if folder.is_features else None
    if frames is None:
        return
    license = StoredCard.read(frames.path / CARD_FILE).license
    card = folder.path / CARD_FILE
    if license and StoredCard.read(card).license != license:
        cause = f"does not state the licence of {frames.path.name}, which is {license}"
        yield Problem(card, cause, advice="Run the same `embed` again; no frame is encoded again.")


def check_synthetic_name(folder: Folder) -> Iterator[Problem]:
    """Report demo data that is named after a benchmark or a task, unless the name also says "synthetic"."""
    if not folder.info.synthetic:
        return
    real_names = (*load_citations(), *(spec.name for spec in list_built_in_specs()))
    # The first name becomes that of the repository, and the second is on its card.
    for name in (folder.path.name, folder.info.name):
        looks_real = any(_contains_words(name, real_name) for real_name in real_names)
        if looks_real and not _contains_words(name, "synthetic"):
            cause = f"is synthetic demo data, but the name {name} makes it look like a benchmark's data"
            advice = (
                "Move it away to publish the rest. "
                f"To publish the demo, convert its source with --name {folder.info.name}_synthetic."
            )
            yield Problem(folder.path, cause, advice=advice)
            return


def check_can_be_scanned(folder: Folder, analysis_folder: Folder | None) -> Iterator[Problem]:
    """Report a policy folder whose answers are unknown, because its analysis folder is missing."""
    # Features are made from frames alone, and a folder of answers has nothing to hide.
    needs_scan = not folder.is_features and not holds_answers(folder.kind)
    if needs_scan and analysis_folder is None:
        cause = "has no analysis folder beside it, so it cannot be searched for its answers"
        yield Problem(folder.path, cause, advice="Put that folder back, or pass --allow-unscanned.")


def check_for_leaks(folder: Folder, analysis: Analysis | None) -> Iterator[Problem]:
    """Report answers in a policy folder, and the blind key on any card."""
    if not holds_answers(folder.kind):
        yield from scan_policy_folder(folder, analysis)
    if analysis is not None:
        yield from _check_card_for_blind_key(folder, analysis)


def _check_card_for_blind_key(folder: Folder, analysis: Analysis) -> Iterator[Problem]:
    """Report a card whose author quotes the blind key, for example in the command that made the dataset."""
    blind_key = analysis.provenance.get("blind_key")
    card = folder.path / CARD_FILE
    if blind_key and re.search(rf"(?<!\w){re.escape(blind_key)}(?!\w)", StoredCard.read(card).prose):
        advice = "Remove it from the file that you gave to --card, and convert again."
        yield Problem(card, "your text on this card contains the blind key", advice=advice)


def _contains_words(name: str, words: str) -> bool:
    """Return whether `name` has these whole words, whatever the letter case and the separators."""
    return f" {_normalize_words(words)} " in f" {_normalize_words(name)} "


def _normalize_words(text: str) -> str:
    return re.sub(r"[\W_]+", " ", text.lower())
