"""Guarded reading of HDF5 files, for the sources that use them."""
