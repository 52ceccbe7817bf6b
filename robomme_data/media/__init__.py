"""Image and video codecs."""
