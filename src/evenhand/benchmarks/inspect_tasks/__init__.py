"""Inspect AI's tasks, run unchanged in a process of their own."""
