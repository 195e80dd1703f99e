"""The docker sandbox: containers, driven through the Docker CLI."""
