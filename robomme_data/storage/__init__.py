"""Converted folders: their formats, manifests and cards, and how they are found."""
