import pytest

from robomme_data.core.media import images


@pytest.fixture
def decodes(monkeypatch):
    """Every frame that gets decoded."""
    seen, decode = [], images.decode
    monkeypatch.setattr(images, "decode", lambda image, out=None: (seen.append(image), decode(image, out))[1])
    return seen
