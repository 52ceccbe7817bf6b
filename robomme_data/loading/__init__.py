"""Load converted folders as rows, or as history windows: singly, in batches, in sequences or in streams.

`load_windows` takes these steps, each in its own module:

1. `options` checks the arguments.
2. `episodes` opens the datasets, and numbers their episodes through.
3. `assemblies` decides for each dataset which keys a sample has, with `cameras` and `relative_actions`.
4. `samples` reads a sample's values, with `stored_episode` and `frames`.

`stacks` joins samples along a leading axis, for `batches` and `sequences`.

This package never imports the answers. Labels reach a sample only if the user passes `labels=`.
"""
