"""Reading a saved recording back with Rerun's own reader."""

import io
from bisect import bisect_right
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image

import robomme_data


class Saved:
    def __init__(self, path):
        from rerun.chunk import RrdReader

        self._rows = defaultdict(dict)  # by entity and component, then by step; what is static has step -1
        for chunk in RrdReader(path).stream():
            batch = chunk.to_record_batch()
            steps = batch["step"].to_pylist() if "step" in batch.schema.names else [-1]
            for name in set(batch.schema.names) - {"step", "log_time", "log_tick", "rerun.controls.RowId"}:
                self._rows[chunk.entity_path, name.rpartition(":")[2]] |= zip(steps, batch[name], strict=True)
        self.entities = {entity for entity, _ in self._rows if not entity.startswith("/__")}

    def steps(self, entity, component):
        return sorted(self._rows[entity, component])

    def _latest(self, entity, component, step):
        steps = self.steps(entity, component)
        assert step >= steps[0]
        return self._rows[entity, component][steps[bisect_right(steps, step) - 1]]

    def at(self, entity, component, step=0):
        """What the viewer shows at a step: the latest values up to it."""
        return self._latest(entity, component, step).as_py()

    def image(self, entity, step):
        picture = Image.open(io.BytesIO(self._latest(entity, "blob", step)[0].values.to_numpy()))
        assert self.at(entity, "media_type", step) == [Image.MIME[picture.format]]
        return np.asarray(picture)

    def lane(self, entity, length):
        return [self.at(entity, "state", step)[0] for step in range(length)]

    @property
    def texts(self):
        """Every text in the recording."""
        return " ".join(
            str(value.as_py())
            for (_, component), rows in self._rows.items()
            if component in ("text", "state", "values")
            for value in rows.values()
        )


@pytest.fixture
def saved(tmp_path):
    def save(*arguments, **options):
        return Saved(robomme_data.view(*arguments, save=tmp_path / "episode.rrd", **options).file)

    return save
