"""Read a user's own table of results: CSV or JSON Lines, with one row for each episode.

`columns` says which headings have a meaning, and `records` splits a file into headings and values. `rows`
reads the values, `outcomes` reads the success and the answers of a row, and `episodes` makes the episodes.
"""
