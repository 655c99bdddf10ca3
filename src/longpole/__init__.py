"""Longpole runs a graph of tasks in the least time the machine allows.

Names are imported on first use, so that the command and worker processes load only what they need.
"""

TYPE_CHECKING = False  # Spares importing `typing`. Type checkers take it to be true.
if TYPE_CHECKING:
    from longpole.api.plans import Plan, plan
    from longpole.api.result import Result, RunFailed
    from longpole.api.running import run, run_async, run_graph, run_graph_async
    from longpole.api.scheduler import Scheduler
    from longpole.core.errors import CommandFailed, CycleError, GraphError, TaskError, TaskTimeout, UsageError
    from longpole.core.events import Event
    from longpole.core.graph import Graph
    from longpole.core.retry import Retry
    from longpole.core.states import State
    from longpole.executors.python.context import Context, context
    from longpole.frontends.python.nodes import Node
    from longpole.frontends.python.tasks import Task, merge, shell, task
    from longpole.planning.amdahl import amdahl

__version__ = "0.1.0"

__all__ = [
    "CommandFailed",
    "Context",
    "CycleError",
    "Event",
    "Graph",
    "GraphError",
    "Node",
    "Plan",
    "Result",
    "Retry",
    "RunFailed",
    "Scheduler",
    "State",
    "Task",
    "TaskError",
    "TaskTimeout",
    "UsageError",
    "amdahl",
    "context",
    "merge",
    "plan",
    "run",
    "run_async",
    "run_graph",
    "run_graph_async",
    "shell",
    "task",
]

_HOMES = {
    "api.plans": ("Plan", "plan"),
    "api.result": ("Result", "RunFailed"),
    "api.running": ("run", "run_async", "run_graph", "run_graph_async"),
    "api.scheduler": ("Scheduler",),
    "core.errors": ("CommandFailed", "CycleError", "GraphError", "TaskError", "TaskTimeout", "UsageError"),
    "core.events": ("Event",),
    "core.graph": ("Graph",),
    "core.retry": ("Retry",),
    "core.states": ("State",),
    "executors.python.context": ("Context", "context"),
    "planning.amdahl": ("amdahl",),
    "frontends.python.tasks": ("Task", "merge", "shell", "task"),
    "frontends.python.nodes": ("Node",),
}

if not TYPE_CHECKING:  # Hidden, or a type checker would accept any misspelt name.

    def __getattr__(name):
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = value = getattr(__import__(f"longpole.{home}", fromlist=names), name)
                return value
        raise AttributeError(f"module 'longpole' has no attribute '{name}'")

    def __dir__():
        return [*__all__, "__version__"]
