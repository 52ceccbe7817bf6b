"""Find from the pixels where an answer can be seen, and judge the task and its spec by that.

The result is a *map*. It has a *cell* for each answer, camera and stretch of time, which says whether the
answer can be read from the frames of held-out scenes. It is made in these steps:

1. `scenes.py` takes one episode for each scene, with its segments, its cues and its decision.
2. `stretches.py` cuts the episodes into stretches that correspond to each other, whatever their pace.
3. `sampling.py` chooses the frames of each stretch, and `frames.py` reads them as thumbnails.
4. `descriptors.py` turns a stretch's frames into a row of numbers.
5. `readout.py` tests those numbers against the answer, with one threshold for all cells.

`table.py` runs these steps. `check.py` and `cameras.py` judge the map, and `figure.py` draws it.
"""
