"""What commands are made of. Each takes `--app` and `--json`, and its function gets the app first.

@group(default="list")
def job() -> None: ...

@job.command("list")
def list_jobs(bg: Backroom) -> None:
    show_rows(jobs, {"Job": lambda job: job.name, "Next": lambda job: when(job.next_due)})

@command()
def status(bg: Backroom) -> None: ...
"""

from collections.abc import Callable
from typing import Any

import click

from backroom.admin.cli._app import common_options, current_app, first_argument, take_leading_app


class AppCommand(click.Command):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += common_options()

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, take_leading_app(ctx, args, self))

    def invoke(self, ctx: click.Context) -> Any:
        assert self.callback
        return ctx.invoke(self.callback, current_app(), **ctx.params)


class AppGroup(click.Group):
    """With no command it runs `default`. A word that is no command goes to `fallback`, if there is one."""

    command_class = AppCommand

    def __init__(
        self, *args: Any, default: str | None = None, fallback: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.params += common_options()
        self.default, self.fallback = default, fallback

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        implied = [self.commands[name] for name in (self.default, self.fallback) if name]
        args = take_leading_app(ctx, args, self, *implied)
        position = first_argument(args, self, *implied)
        if position is None:
            if self.default and not set(ctx.help_option_names) & set(args):
                args = [self.default, *args]
        elif self.fallback and args[position] not in self.commands:
            args = [self.fallback, *args]
        return super().parse_args(ctx, args)


def command(name: str | None = None, **options: Any) -> Callable[[Callable[..., Any]], AppCommand]:
    return click.command(name, cls=AppCommand, **options)


def group(name: str | None = None, **options: Any) -> Callable[[Callable[..., Any]], AppGroup]:
    return click.group(name, cls=AppGroup, **options)
