"""A try's trajectory in Harbor's ATIF, and its measures, rebuilt from the relay's record alone."""
