"""The `cachebill` command. Each subcommand is a module here, imported only when it runs."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from cachebill.core.errors import CachebillError, InputError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# The summaries are here so that `--help` imports no command.
_TASKS = {
    "See where the money went": {
        "audit": "The bill, and which change saves how much (the default).",
        "profile": "The bill by what the prompts held.",
        "report": "Totals by day, model, tag and more.",
        "calls": "One row per call, or one call in full.",
        "ui": "Serve the local dashboard.",
    },
    "Save": {
        "replay": "The same traffic under other markers, contexts or models.",
        "apply": "Write recommended settings for a coding agent.",
        "compare": "What a change really saved.",
        "check": "Fail a build when requests break the cache.",
        "plan": "The cost of a workload that does not exist yet.",
    },
    "Watch a coding agent": {
        "status": "One line for a status bar or a shell prompt.",
        "blocks": "Five-hour blocks, burn rate and rate limits.",
    },
    "Meter and store calls": {
        "run": "Meter a program without a change to its code.",
        "proxy": "Meter live traffic from any language.",
        "import": "Add log files to the ledger.",
        "prune": "Drop old calls from the ledger.",
    },
    "Account for the bill": {
        "export": "Write calls or a monthly statement for other tools.",
        "reconcile": "Set our figures against the provider's.",
        "prices": "Show or update the price catalog.",
    },
    "Test providers and applications": {
        "probe": "Re-measure what a provider claims.",
        "emulate": "Serve a local stand-in for a provider.",
    },
}
_COMMANDS = {name: summary for commands in _TASKS.values() for name, summary in commands.items()}
_SERVERS = ("run", "proxy", "ui", "emulate")
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_COULD_NOT_DO_THE_JOB = 2
_INTERRUPTED = 130


class _Commands(click.Group):
    def __call__(self, *args: Any, **options: Any) -> Any:
        """Run as the whole process. Only servers produce much garbage, so other commands collect rarely."""
        if not any(name in _SERVERS for name in sys.argv[1:2]):
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        try:
            return super().__call__(*args, **options)
        finally:
            gc.freeze()  # skips the garbage collection at exit

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = "import_" if cmd_name == "import" else cmd_name
        command: click.Command = import_module(f"{__name__}.{module}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for task, commands in _TASKS.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in commands.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        names = [name for name in _COMMANDS if name.startswith(incomplete)]
        commands = [CompletionItem(name, help=_COMMANDS[name]) for name in names]
        options = click.Command.shell_complete(self, ctx, incomplete)
        return commands or options or [CompletionItem(incomplete, type="file")]

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            hint = "".join(f" Did you mean {name!r}?" for name in get_close_matches(args[0], _COMMANDS, 1))
            ctx.fail(f"No such command, file or folder: {args[0]!r}.{hint}")
        return super().resolve_command(ctx, args)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if _belongs_to_audit(args[0]) if args else not ctx.resilient_parsing:
            args = ["audit", *args]
        with _without_traceback(ctx):
            for argument in args:
                # Python hands over bytes that are not UTF-8 as surrogates. Only a file may be named so.
                if click.format_filename(argument) != argument and not os.access(argument, os.F_OK):
                    raise InputError(f"the argument {argument!r} is not valid UTF-8")
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _without_traceback(ctx):
            return super().invoke(ctx)


@contextmanager
def _without_traceback(ctx: click.Context) -> Iterator[None]:
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by the caller
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: PTH123, SIM115
    try:
        yield
    except BrokenPipeError:
        ctx.exit(0)  # the reader has all it wants
    except KeyboardInterrupt:
        ctx.exit(_INTERRUPTED)
    except (CachebillError, OSError, MemoryError) as error:
        from cachebill.views.text import printable

        click.echo(f"Error: {printable(_message(error), keep_lines=True)}", err=True)
        ctx.exit(_COULD_NOT_DO_THE_JOB)
    finally:
        try:
            sys.stdout.flush()
        except OSError:  # or else Python complains when it flushes again at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or "out of memory"


def _belongs_to_audit(argument: str) -> bool:
    if argument in _COMMANDS or argument in ("-h", "--help", "--version"):
        return False
    return argument.startswith("-") or not argument.isidentifier() or os.access(argument, os.F_OK)


@click.group(cls=_Commands, name="cachebill", context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="cachebill")
def main() -> None:
    """What each LLM call really cost, where the money went, and which change saves how much.

    \b
    Examples:
      cachebill audit --example      a small synthetic log
      cachebill audit logs/          your own logs
      cachebill                      the ledger and your coding agents' logs

    \b
    Completion, in bash (for zsh, write zsh_source):
      eval "$(_CACHEBILL_COMPLETE=bash_source cachebill)"
    """
