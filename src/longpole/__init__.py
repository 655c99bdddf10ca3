"""Longpole runs a graph of tasks in the least time the machine allows.

Names are imported on first use, so that the command and worker processes load only what they need.
"""

TYPE_CHECKING = False  # Spares importing `typing`. Type checkers take it to be true.
if TYPE_CHECKING:
    from longpole.api.plans import Plan as Plan, plan as plan
    from longpole.api.result import Result as Result, RunFailed as RunFailed
    from longpole.api.running import (
        run as run,
        run_async as run_async,
        run_graph as run_graph,
        run_graph_async as run_graph_async,
    )
    from longpole.api.scheduler import Scheduler as Scheduler
    from longpole.api.streaming import stream as stream, stream_async as stream_async
    from longpole.core.errors import (
        CommandFailed as CommandFailed,
        CycleError as CycleError,
        GraphError as GraphError,
        TaskError as TaskError,
        TaskTimeout as TaskTimeout,
        UsageError as UsageError,
    )
    from longpole.core.events import Event as Event
    from longpole.core.graph import Graph as Graph
    from longpole.core.retry import Retry as Retry
    from longpole.core.states import State as State
    from longpole.executors.python.context import Context as Context, context as context
    from longpole.frontends.python.nodes import Node as Node
    from longpole.frontends.python.tasks import Task as Task, merge as merge, shell as shell, task as task
    from longpole.planning.amdahl import amdahl as amdahl

__version__ = "0.1.0"

_HOMES = {
    "api.plans": ("Plan", "plan"),
    "api.result": ("Result", "RunFailed"),
    "api.running": ("run", "run_async", "run_graph", "run_graph_async"),
    "api.scheduler": ("Scheduler",),
    "api.streaming": ("stream", "stream_async"),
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
    __all__ = [name for names in _HOMES.values() for name in names]

    def __getattr__(name):
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = value = getattr(__import__(f"longpole.{home}", fromlist=names), name)
                return value
        raise AttributeError(f"module 'longpole' has no attribute '{name}'")

    def __dir__():
        return [*__all__, "__version__"]
