"""Running untrusted code within limits, and ending all of it."""
