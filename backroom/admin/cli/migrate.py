"""`backroom migrate`."""

import click

from backroom.admin.cli._app import common_options, current_app
from backroom.admin.cli._output import done
from backroom.admin.cli._verbs import verbs
from backroom.store import schema


@click.command(params=common_options())
@click.argument("path", metavar="[MODULE:NAME]", required=False)
@click.option("--sql", is_flag=True, help="Print the SQL for an empty database, and change nothing.")
def migrate(path: str | None, sql: bool) -> None:
    """Make or upgrade an app's tables and topics. It is safe to repeat."""
    bg = current_app(path)
    if sql:
        schema.print_upgrade(bg.settings.url.get_backend_name())
    else:
        # The tables come first, because the audit log is one of them.
        schema.migrate(bg.backend.store.database)
        with verbs(bg).audited("app.migrate", bg.name, version=schema.REVISION):
            bg.migrate()
        done(f'The tables and topics of "{bg.name}" are up to date.', app=bg.name, version=schema.REVISION)
