"""The accounts of what was spent and what is in flight."""
