"""One unit's life, which begins in `life.py`."""
