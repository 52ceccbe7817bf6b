"""Readers for the HDF5 layouts and their sidecar files."""
