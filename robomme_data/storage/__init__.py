"""Converted folders: how they are written, found and read. Nothing here can import an annotation."""
