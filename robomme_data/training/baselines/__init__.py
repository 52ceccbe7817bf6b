"""Small versions of RoboMME's memory policies. Start reading at `baseline.py`.

`baseline.py`, `options.py` and `record.py` can be imported without torch. The other modules need it.

A checkpoint names each weight by its attributes, as in `transformer.encoder.keys.0.project.weight`, and it
stores the optimizer's state by the position of the weight. So do not rename or reorder the attributes of a
torch module.
"""
