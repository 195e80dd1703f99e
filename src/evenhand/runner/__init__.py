"""Planning a run, a unit's life, and resuming."""
