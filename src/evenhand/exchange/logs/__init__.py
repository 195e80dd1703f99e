"""Importing other tools' logs: a module for each tool."""
