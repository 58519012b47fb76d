"""`nodemanager import-config`: converts an Arvados Node Manager file."""

import sys
from pathlib import Path
from typing import Annotated

import typer
import yaml

from nodemanager import configuration
from nodemanager.logs import printable
from nodemanager.model.errors import InputError
from nodemanager.tools.arvados_import.conversion import convert
from nodemanager.tools.arvados_import.ini import OldFile


def import_config(
    old: Annotated[Path, typer.Argument(metavar="OLD.cfg", help="An Arvados Node Manager INI file.")],
) -> None:
    """Convert an Arvados Node Manager file, and print it. Comments at the end list each key that was left
    out.

    Credentials and tokens are never copied. A value that the old file does not give is null, and `nodemanager
    check` names it.
    """
    conversion = convert(OldFile(old))
    try:
        configuration.from_mapping(conversion.settings)
        problems = []
    except InputError as error:
        problems = str(error).split("\n")
    lists = {
        "Not carried over": conversion.left_out,
        "Note": conversion.notes,
        "To fix before use": problems,
    }
    remarks = []
    for title, items in lists.items():
        if items:
            remarks.append(f"{title}:")
            remarks.extend(f"  {printable(item)}" for item in items)
    print(yaml.safe_dump(conversion.settings, sort_keys=False, default_flow_style=None, allow_unicode=True))
    print(*(f"# {line}" for line in remarks), sep="\n")
    if not sys.stdout.isatty():
        print(*remarks, sep="\n", file=sys.stderr)
