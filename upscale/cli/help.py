"""Help pages with grouped options, as plain text: rendering them with rich doubles the start-up."""

import re
from collections import defaultdict
from typing import Any

from typer.core import TyperCommand, TyperGroup


class GroupedCommand(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [re.sub("[{}]", "", piece) for piece in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        write_options(self, ctx, formatter)


def write_options(command: Any, ctx: Any, formatter: Any, parent: TyperGroup | None = None) -> None:
    groups = defaultdict(list)
    parameters = [*command.params, *parent.get_params(ctx)] if parent else command.get_params(ctx)
    for parameter in parameters:
        if record := parameter.get_help_record(ctx):
            if parameter.param_type_name == "argument":
                groups["Arguments"].append((parameter.metavar, record[1]))  # without Python's type
            else:
                groups[getattr(parameter, "rich_help_panel", None) or "Options"].append(record)
    for title, records in groups.items():
        with formatter.section(title):
            formatter.write_dl(records)


def examples(lines: list[str]) -> str:
    return "\n".join(["\b", "Examples:", *(f"  {line}" for line in lines)])  # \b: do not rewrap
