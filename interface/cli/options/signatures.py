"""Typer extensions: options declared as dataclass fields, and help text that groups the options."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperCommand

from mixzoo.cli.options.syntax import split_list

Repeated = Sequence[str]  # the values of an option that may be repeated
ARGUMENTS_KEY = "mixzoo.arguments"  # the key in a context's `meta` of the arguments after the command's name
CommandFunction = Callable[..., None]

DECLARED_FLAGS: set[str] = set()  # of every option that `create_option` has created


def create_option(group: str, usage: str, help_text: str, *, is_list: bool = False, **limits: Any) -> Any:
    """A Typer option from a `usage` such as "--id COLUMN". With `is_list`, each value is a comma-separated list."""
    flag, _, metavar = usage.partition(" ")
    DECLARED_FLAGS.add(flag)
    settings = {"callback": _flatten_lists if is_list else None, "case_sensitive": False, **limits}
    return typer.Option(flag, metavar=metavar or None, help=help_text, rich_help_panel=group, **settings)


def _flatten_lists(values: list[str] | None) -> list[str]:
    return [item for value in values or [] for item in split_list(value)]


def expand_dataclasses(exclude: Collection[str] = ()) -> Callable[[CommandFunction], CommandFunction]:
    """A decorator that exposes the fields of each dataclass parameter as options, except those in `exclude`.

    The command still receives one instance of each dataclass.
    """

    def decorate_command(command: CommandFunction) -> CommandFunction:
        parameters: list[inspect.Parameter] = []
        dataclass_parameters = {}
        for name, parameter in inspect.signature(command).parameters.items():
            cls = parameter.annotation
            if isinstance(cls, type) and dataclasses.is_dataclass(cls):
                fields = [field for field in inspect.signature(cls).parameters.values() if field.name not in exclude]
                dataclass_parameters[name] = cls, [field.name for field in fields]
                parameters += map(_convert_repeated_field, fields)
            else:
                parameters.append(parameter)

        @functools.wraps(command)
        def call_command(**arguments: Any) -> None:
            for name, (cls, field_names) in dataclass_parameters.items():
                values = {field_name: arguments.pop(field_name) for field_name in field_names}
                arguments[name] = cls(**{key: value for key, value in values.items() if value is not None})
            command(**arguments)

        keyword_parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
        call_command.__signature__ = inspect.Signature(keyword_parameters)  # type: ignore[attr-defined]
        call_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return call_command

    return decorate_command


def _convert_repeated_field(parameter: inspect.Parameter) -> inspect.Parameter:
    """Annotate a `Repeated` field as an optional list, which is how Typer declares a repeatable option."""
    value_type, option = get_args(parameter.annotation)
    if value_type != Repeated:
        return parameter
    return parameter.replace(annotation=Annotated[list[str] | None, option], default=None)


def _expand_sampling_weights(args: list[str]) -> list[str]:
    """Rewrite `--sampling-weights COLUMN` as the flag and `--weights COLUMN`: Typer has no optional option values."""
    flag = "--sampling-weights"
    option_count = args.index("--") if "--" in args else len(args)
    has_weights = any(argument.partition("=")[0] == "--weights" for argument in args[:option_count])
    for index, argument in enumerate(args[:option_count]):
        name, equals, column = argument.partition("=")
        remaining = args[index + 1 :]
        if name == flag and equals and not has_weights:
            return [*args[:index], flag, "--weights", column, *remaining]
        if argument == flag and not has_weights and remaining and not remaining[0].startswith("-"):
            return [*args[:index], flag, "--weights", *remaining]
    return args


class Command(TyperCommand):
    """A command that groups its options in plain-text help, and records its arguments for the report."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta[ARGUMENTS_KEY] = list(args)
        return super().parse_args(ctx, _expand_sampling_weights(args))

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                default_title = "Arguments" if parameter.param_type_name == "argument" else "Help"
                groups.setdefault(getattr(parameter, "rich_help_panel", None) or default_title, []).append(record)
        for title in sorted(groups, key=lambda title: title != "Arguments"):
            with formatter.section(title):
                formatter.write_dl(groups[title], col_max=24)
