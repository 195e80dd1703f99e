"""The built-in scripted models, which let a recipe be tried for free."""
