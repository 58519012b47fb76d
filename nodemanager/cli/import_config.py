"""`nodemanager import-config`: converts a slurm.conf or an Arvados Node Manager file."""

import sys
from pathlib import Path
from typing import Annotated

import typer
import yaml

from nodemanager import configuration
from nodemanager.files.text import read_text
from nodemanager.logs import printable
from nodemanager.model.errors import InputError
from nodemanager.tools.arvados_import import conversion as from_arvados
from nodemanager.tools.arvados_import.ini import OldFile
from nodemanager.tools.conversion import Conversion
from nodemanager.tools.slurm_import import conversion as from_slurm


def import_config(
    old: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="A slurm.conf with State=CLOUD nodes, or an Arvados Node Manager INI file."
        ),
    ],
    provider: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For a slurm.conf: the provider of its VMs. The default is ec2."),
    ] = None,
) -> None:
    """Convert a power-saving cluster's slurm.conf or an Arvados Node Manager file, and print it. Comments at
    the end list each key that was left out.

    Credentials and tokens are never copied. A value that the old file does not give is null, and `nodemanager
    check` names it.
    """
    conversion = _convert(old, provider)
    try:
        configuration.from_mapping(conversion.settings)
        problems = []
    except InputError as error:
        problems = str(error).split("\n")
    lists = {
        "Not carried over": conversion.left_out,
        "Note": conversion.notes,
        "For slurm.conf, when the pools take over the partitions": conversion.partition_lines,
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


def _convert(path: Path, provider: str | None) -> Conversion:
    text = read_text(path)
    if from_slurm.is_slurm_conf(path, text):
        return from_slurm.convert(path, text, provider or "ec2")
    if provider:
        raise InputError(f"{path}: is no slurm.conf, and an Arvados file names its provider; drop --provider")
    return from_arvados.convert(OldFile(path, text))
