"""Read HDF5 files with checks, for the sources that store their episodes in HDF5."""
