"""From a recipe to all that a run needs, before any money is spent."""
