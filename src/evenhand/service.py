"""The names that a service benchmark is written with. docs/how-to/write-a-service-benchmark.md shows their use."""

from evenhand.benchmarks.service.benchmark import Service
from evenhand.benchmarks.service.checks import (
    Build,
    Compose,
    Contract,
    Dockerfile,
    Level,
    Mutation,
    Scenario,
    Starts,
    Step,
    Stored,
    Tests,
)
from evenhand.benchmarks.service.client import AbsentError, Client, NoReplyError, Reply
from evenhand.benchmarks.service.toolchains import Java, Python, Toolchain

__all__ = [
    "AbsentError",
    "Build",
    "Client",
    "Compose",
    "Contract",
    "Dockerfile",
    "Java",
    "Level",
    "Mutation",
    "NoReplyError",
    "Python",
    "Reply",
    "Scenario",
    "Service",
    "Starts",
    "Step",
    "Stored",
    "Tests",
    "Toolchain",
]
