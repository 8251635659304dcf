"""The `harness` command."""

import shlex
import signal
import sys
from pathlib import Path

from harness.cli.arguments import parse
from harness.registry.errors import InputError
from harness.store.files import WriteError

DONE, CRASHED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def main(argv: list[str] | None = None) -> int:
    # SIGINT too, which a shell's background job would otherwise ignore.
    previous = {kind: signal.signal(kind, signal.default_int_handler) for kind in (signal.SIGINT, signal.SIGTERM)}
    argv = sys.argv[1:] if argv is None else argv
    try:
        args = parse(argv)
        from harness.cli.commands import COMMANDS

        sys.path.append(str(Path.cwd()))  # for module:Id
        return DONE if COMMANDS[args.command](args) else CRASHED
    except BrokenPipeError:
        return DONE
    except WriteError as error:
        print(f"harness: {error} What was stored is whole. Once that is fixed, run the command again.", file=sys.stderr)
        return BAD_INPUT
    except (InputError, OSError) as error:
        print(f"harness: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        if argv[:1] in (["run"], ["train"], ["tune"]):
            again = shlex.join(["harness", *argv])
            print(f"\nInterrupted. Finished trials and checkpoints are kept. To continue:\n  {again}", file=sys.stderr)
        return INTERRUPTED
    finally:
        for kind, handler in previous.items():
            signal.signal(kind, handler)
