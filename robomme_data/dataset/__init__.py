"""A converted dataset: its folders, their manifests, and how they are found."""
