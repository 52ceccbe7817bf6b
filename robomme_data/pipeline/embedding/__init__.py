"""Caching an encoder's features of every frame."""
