"""The `longpole` command. Each subcommand imports what it needs, and no more."""

import gc
import os
import sys

_BAD_USAGE = 2
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def main(argv: list[str] | None = None) -> int:
    # Loading makes many objects and no garbage. The usual threshold would have them all searched many times.
    gc.set_threshold(200_000)
    try:  # Everything is imported in here, so that Ctrl-C during start-up ends it quietly too.
        return _main(sys.argv[1:] if argv is None else argv)
    except BaseException as error:
        # Python wraps an interrupt that comes while a class or an extension module is being set up.
        if isinstance(error, KeyboardInterrupt) or isinstance(error.__context__, KeyboardInterrupt):
            return _INTERRUPTED
        raise


def _main(argv: list[str]) -> int:
    from longpole.cli.parser import parse
    from longpole.cli.streams import discard, mask_secrets, open_closed_streams
    from longpole.core.errors import UsageError

    open_closed_streams()
    mask_secrets()
    if "_ARGCOMPLETE" in os.environ:
        from longpole.cli.completion import complete

        complete()
    try:
        args = parse(argv)
        if {"words", "task"} & vars(args).keys():
            from longpole.cli.in_package import name_in_full

            name_in_full(args, argv[0])
        module, _, function = args.handler.partition(":")
        status: int = getattr(__import__(f"longpole.{module}", fromlist=[function]), function)(args)
        sys.stdout.flush()
    except UsageError as error:
        print(error, file=sys.stderr)
        return _BAD_USAGE
    except OSError as error:
        # What is still buffered would fail again as the interpreter exits.
        discard(sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return _BROKEN_PIPE
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error
        print(f"longpole: {cause}", file=sys.stderr)
        return 1
    gc.freeze()  # Spares a last search at exit.
    return status
