"""Problem sources and their checks."""
