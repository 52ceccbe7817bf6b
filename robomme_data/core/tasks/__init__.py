"""Task specs, which say what a task asks a policy to remember, and where the annotations hold that.

`spec.py` has the spec as a whole. `rules.py` and `scoring.py` have its sections. The built-in specs are
the TOML files in the folders beside them, one folder for each benchmark. Benchmarks share task names, so a
built-in spec is always found by its benchmark and its name.
"""
