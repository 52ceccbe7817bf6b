"""Putting converted folders on the Hugging Face Hub."""
