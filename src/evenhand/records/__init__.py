"""Frozen typed records and the three Protocols. Imports nothing else of Evenhand."""
