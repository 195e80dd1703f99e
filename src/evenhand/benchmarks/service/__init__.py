"""Grading a whole service that an agent built, from its sources and as it runs."""
