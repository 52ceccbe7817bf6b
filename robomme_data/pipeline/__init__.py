"""The commands that write or check converted folders: convert, embed, verify, inspect, publish and demo."""
