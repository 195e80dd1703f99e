"""The built-in agents and controls."""
