"""The folders that hold answers: writing them, and reading them back."""
