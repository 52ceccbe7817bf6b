"""Loading converted folders as rows, history windows and streams."""
