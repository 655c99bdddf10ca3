"""Sees which files a command's process tree uses, on Linux, with no privileges.

    runner                                        supervisor (a process of its own)
    ------                                        ---------------------------------
    starts a *spawner* thread             ---->   traces that thread, with ptrace
    the spawner installs a seccomp filter
    the spawner starts a command          ---->   traces the child and all its descendants
      a call that names a file stops      ---->   notes the path, and lets the call go on
    reaps the command                     <----   sends what it noted

A filter belongs to one thread and is inherited, so the rest of the runner is untouched, and a command is still
the runner's own child. Calls that name no file, such as `read` and `write`, never stop.

A filter cannot be taken off, and with no tracer the calls that it stops fail. So a tree that cannot run traced is
killed rather than let go, and so is every tree of a supervisor that dies.

`observer` is the runner's side. `supervisor` is the other, with `calls` to interpret a call and `log` to hold the
paths. Both sides use `syscalls` and `kernel`.
"""
