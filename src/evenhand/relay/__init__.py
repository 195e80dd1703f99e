"""The proxy that every model call passes. It alone holds provider keys."""
