"""Turns a recipe into all that a run needs, before any money is spent."""
