from tests.storage.folders import EVERY_FOLDER, verify  # noqa: F401
