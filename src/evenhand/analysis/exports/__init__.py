"""A run in the formats that other tools and other people read. Each writer yields its text piece by piece."""
