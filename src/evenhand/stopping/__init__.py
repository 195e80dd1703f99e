"""Stopping an experiment once its verdict is in. docs/how-to/stop-early.md has the method."""
