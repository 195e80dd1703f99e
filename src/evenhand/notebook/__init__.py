"""Evenhand in a notebook or a script: `evaluate`, its progress, and a run that draws itself."""
