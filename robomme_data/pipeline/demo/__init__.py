"""A drawn stand-in for the recall collection."""
