"""Who serves a model, with which key, and at what price."""
