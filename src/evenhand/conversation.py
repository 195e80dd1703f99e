"""The names that a conversational benchmark is written with. See docs/how-to/write-a-conversation-benchmark.md."""

from evenhand.benchmarks.conversation.benchmark import Conversations
from evenhand.benchmarks.conversation.state import Table
from evenhand.benchmarks.conversation.task import Task, call
from evenhand.benchmarks.conversation.tools import ToolError
from evenhand.records.dialogue import Transcript

__all__ = ["Conversations", "Table", "Task", "ToolError", "Transcript", "call"]
