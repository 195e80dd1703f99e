"""The names that a service benchmark is written with. docs/services.md shows their use."""

from evenhand.oracle.service.benchmark import Service
from evenhand.oracle.service.checks import (
    Build,
    Compose,
    Contract,
    Dockerfile,
    Level,
    Mutation,
    Scenario,
    Starts,
    Stored,
    Tests,
)
from evenhand.oracle.service.client import AbsentError, Client, NoReplyError, Reply
from evenhand.oracle.service.plans import Step
from evenhand.oracle.service.toolchains import Java, Python, Toolchain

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
