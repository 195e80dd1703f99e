"""Benchmarks that are downloaded by name: Hugging Face's data sets, and those of Harbor's hub."""
