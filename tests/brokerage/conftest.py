from tests.services import once, shared_builds  # noqa: F401

# The second solution's tests are its own, for the oracle to run.
collect_ignore = ["second"]
