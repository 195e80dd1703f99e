"""The web app and its REST API. Both are thin over the runner, and jobs run in processes of their own."""
