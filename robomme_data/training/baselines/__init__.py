"""Small versions of RoboMME's memory policies. Only `run` and `record` can be imported without torch."""
