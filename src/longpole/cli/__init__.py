"""The `longpole` command. Each subcommand imports what it needs, and no more."""

import gc
import os
import sys

from longpole.cli.parser import parse
from longpole.core.errors import UsageError

_BAD_USAGE = 2
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def main(argv: list[str] | None = None) -> int:
    # Loading makes many objects and no garbage. The usual threshold would have them all searched many times.
    gc.set_threshold(200_000)
    if "_ARGCOMPLETE" in os.environ:
        from longpole.cli.completion import complete

        complete()
    try:
        args = parse(sys.argv[1:] if argv is None else argv)
        module, _, function = args.handler.partition(":")
        status: int = getattr(__import__(f"longpole.{module}", fromlist=[function]), function)(args)
        sys.stdout.flush()
    except UsageError as error:
        print(error, file=sys.stderr)
        return _BAD_USAGE
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:
        # What is still buffered would fail again as the interpreter exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return _BROKEN_PIPE
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error
        print(f"longpole: {cause}", file=sys.stderr)
        return 1
    gc.freeze()  # Spares a last search at exit.
    return status
