"""Dataset cards and Croissant files."""
