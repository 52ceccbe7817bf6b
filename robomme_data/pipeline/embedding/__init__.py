"""The `embed` command: run a frozen encoder over every frame once, and store its features."""
