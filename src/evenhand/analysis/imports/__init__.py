"""Results that were made elsewhere, read into the records of a run."""
