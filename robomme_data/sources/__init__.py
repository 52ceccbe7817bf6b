"""Find the episodes that a user has, and read them, whichever benchmark stored them.

`discovery` finds the collections at a path, `survey` takes a first look at each episode, and a `Source`
(see `source`) opens an episode for conversion.
"""
