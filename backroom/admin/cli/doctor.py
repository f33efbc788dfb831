"""`backroom doctor`."""

import sys

import click

from backroom.admin.cli._output import show_rows, text
from backroom.admin.cli._shared import command
from backroom.admin.doctor import examine
from backroom.app import Backroom

_STYLES = {"ok": "green", "warning": "yellow", "failed": "red"}


@command()
@click.option("--strict", is_flag=True, help="Exit with 1 on a warning too.")
def doctor(bg: Backroom, strict: bool) -> None:
    """Check the services, the tables and the nodes. It exits with 1 if a check fails."""
    findings = examine(bg.backend)
    show_rows(
        findings,
        {
            "Check": lambda each: each.check,
            "Result": lambda each: text(each.level, _STYLES[each.level]),
            "Details": lambda each: each.message,
        },
    )
    if any(each.level == "failed" or (strict and each.level != "ok") for each in findings):
        sys.exit(1)
