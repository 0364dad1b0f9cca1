"""Rewrite the part of docs/reference.md that describes the program: its functions, commands and options."""

import inspect
from collections.abc import Callable, Iterator
from pathlib import Path

import click

import cachebill
from cachebill.cli import main
from cachebill.testing import assert_cacheable

PAGE = Path(__file__).resolve().parents[1] / "docs/reference.md"
MARK = "<!-- The rest is written by scripts/make_reference.py. -->\n"
SHARED = ("--since", "--until", "--timezone", "--where", "--currency", "--json", "--csv")


def commands(parent: click.Context | None = None) -> Iterator[click.Context]:
    """Every command that is not a group."""
    parent = parent or click.Context(main, info_name="cachebill", **main.context_settings)
    for name in parent.command.list_commands(parent):
        context = click.Context(parent.command.get_command(parent, name), parent, name)
        yield from commands(context) if isinstance(context.command, click.Group) else [context]


def summary(text: str) -> str:
    return " ".join(inspect.cleandoc(text).split("\n\n")[0].split())


def row(code: str, text: str) -> str:
    return "| `{}` | {} |".format(*(cell.replace("|", r"\|") for cell in (code, " ".join(text.split()))))


def function_row(name: str, function: Callable[..., object]) -> str:
    parameters = [
        one.replace(annotation=one.empty) for one in inspect.signature(function).parameters.values()
    ]
    return row(f"cachebill.{name}{inspect.Signature(parameters)}", summary(function.__doc__))


def option_rows(context: click.Context, shared: bool) -> list[str]:
    options = [one for one in context.command.params if isinstance(one, click.Option)]
    return [row(*one.get_help_record(context)) for one in options if (one.opts[0] in SHARED) == shared]


def command_lines(context: click.Context) -> Iterator[str]:
    command = context.command
    arguments = command.collect_usage_pieces(context)[1:]
    yield from ("", f"### `{' '.join([context.command_path, *arguments])}`", "", summary(command.help))
    if shared := [f"`{one.opts[0]}`" for one in command.params if one.opts[0] in SHARED]:
        yield f"Shared options: {', '.join(shared)}."
    if rows := option_rows(context, shared=False):
        yield from ("", "| Option | Meaning |", "|---|---|", *rows)


def generated_lines() -> Iterator[str]:
    public = {name: getattr(cachebill, name) for name in cachebill.__all__}
    yield from ("", "| Function | Does |", "|---|---|")
    for name, value in (public | {"testing.assert_cacheable": assert_cacheable}).items():
        if not (inspect.isclass(value) and issubclass(value, Exception)):
            yield function_row(name, value)
    contexts = list(commands())
    yield from ("", "## Commands", "", "| [Shared option](audit.md#shared-options) | Meaning |", "|---|---|")
    yield from option_rows(contexts[0], shared=True)
    for context in contexts:
        yield from command_lines(context)


def page() -> str:
    written, _ = PAGE.read_text("utf-8").split(MARK)
    return written + MARK + "\n".join(generated_lines()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
