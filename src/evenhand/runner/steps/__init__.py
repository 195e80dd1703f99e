"""A long task, step by step: all that happens between one conversation and the next."""
