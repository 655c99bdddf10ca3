"""The variables that a command inherits on a worker.

A result's key holds variables as the coordinator has them, and which ones a command reads is not known until it
has run. So it gets all of the coordinator's, and if it is cacheable, none that only its worker has.
"""

import os
import re
from collections.abc import Mapping
from typing import Final

import dask

from longpole.model.accesses import Accesses
from longpole.model.spec import Command, TaskSpec

# These describe a machine, so a command gets its worker's.
_OF_THE_MACHINE: Final = re.compile(
    r"PATH|HOME|PWD|OLDPWD|HOSTNAME|USER|LOGNAME|SHELL|SHLVL|TMPDIR|_|CUDA_VISIBLE_DEVICES|VIRTUAL_ENV"
    r"|(LD|DYLD|SLURM|PBS|SSH|CONDA|XDG|LONGPOLE|DASK)_\w+"
)


def portable_variables() -> dict[str, str]:
    return {name: text for name, text in os.environ.items() if not _OF_THE_MACHINE.fullmatch(name)}


def changes_on_worker(coordinators: Mapping[str, str], *, cacheable: bool) -> dict[str, str | None]:
    """What to lay over this process's environment. None unsets."""
    own = portable_variables()
    # Dask's nanny sets these for the worker's own threads, as in OMP_NUM_THREADS=1.
    nannys = {"PYTHONHASHSEED": "6640", **dask.config.get("distributed.nanny.pre-spawn-environ")}
    unset = (name for name, text in own.items() if cacheable or text == str(nannys.get(name)))
    return {**dict.fromkeys(unset), **coordinators}


def with_machine_variables(accesses: Accesses, spec: TaskSpec) -> Accesses:
    """Adds this worker's values of those that a command names, so that its result is keyed on what it got."""
    if not isinstance(spec.action, Command):
        return accesses
    given = {*spec.action.env, *["CUDA_VISIBLE_DEVICES"] * ("gpu" in spec.traits.resources)}
    named = filter(_OF_THE_MACHINE.fullmatch, set(re.findall(r"\w+", spec.action.script)) - given)
    return accesses._replace(variables={name: os.environ.get(name) for name in named})
