"""Running checks so that they fail closed, and reusable kinds of check."""
