"""The names that a conversational benchmark is written with. docs/conversations.md shows their use."""

from evenhand.oracle.conversation.benchmark import Conversations
from evenhand.oracle.conversation.state import Table
from evenhand.oracle.conversation.task import Task, call
from evenhand.oracle.conversation.tools import ToolError
from evenhand.records.dialogue import Transcript

__all__ = ["Conversations", "Table", "Task", "ToolError", "Transcript", "call"]
