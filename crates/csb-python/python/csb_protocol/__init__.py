"""Signed, delegated authority for AI agents: the CSB Delegation protocol.

The modules `a2a`, `mcp`, `langchain` and `openai_agents` each need the extra of that name.
"""

from ._native import Node, Verdict, VerifiedRequest
from .async_node import AsyncNode
from .errors import Error, NotAdmittedError, RefusedError, UnavailableError, UsageError
from .guard import Call, Guard

__all__ = [
    "AsyncNode",
    "Call",
    "Error",
    "Guard",
    "Node",
    "NotAdmittedError",
    "RefusedError",
    "UnavailableError",
    "UsageError",
    "Verdict",
    "VerifiedRequest",
]
