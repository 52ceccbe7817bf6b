"""The image and video codecs, and the encoders that turn frames into features."""
