"""A user's own application as the agent: an HTTP service, a function in this process, and what all functions share.

A function that runs in a sandbox is in `installed/function.py`.
"""
