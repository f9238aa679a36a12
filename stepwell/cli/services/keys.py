"""`stepwell keys`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from stepwell.cli.connecting import with_app
from stepwell.cli.shared import AsJson, print_table, report, warn

if TYPE_CHECKING:
    from stepwell.client.internal.values import ApiKey


commands = typer.Typer(no_args_is_help=True, help="Create and revoke the server's API keys.")


@commands.command()
def create(
    role: Annotated[
        str | None, typer.Option(help="admin, service or user. With --user it is user.")
    ] = None,
    user: Annotated[str | None, typer.Option(help="The one user whom it stands for.")] = None,
    groups: Annotated[
        list[str] | None, typer.Option("--group", help="A group of that user. It may be repeated.")
    ] = None,
    tenant: Annotated[
        str | None, typer.Option(help="Its tenant, in place of STEPWELL_TENANT.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="Who or what holds it.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a new key, this once. From the first key on, the server answers nobody without one."""
    if role is None and user is None:
        raise typer.BadParameter("Give --role admin, --role service, or --user with a name.")
    key, secret = with_app(
        lambda app: app.keys.create(
            app.tenant if tenant is None else tenant,
            role or "user",
            user=user,
            groups=groups,
            name=name,
        )
    )
    report(key.model_dump() | {"key": secret}, as_json, secret)
    if not as_json:
        about = f"Key {key.id} has the role {key.role} in tenant {key.tenant!r}."
        warn(f"{about} Keep it now: it is not shown again.")


@commands.command("list")
def list_keys(as_json: AsJson = False) -> None:
    """List the keys of every tenant, without their secrets."""
    report(with_app(lambda app: app.keys.list()), as_json, _show)


@commands.command()
def revoke(
    key_id: Annotated[str, typer.Argument(metavar="ID", help="Its id, or the key itself.")],
    as_json: AsJson = False,
) -> None:
    """Refuse a key from now on, on every server. End its streams, and disable its crons."""
    report(with_app(lambda app: app.keys.revoke(key_id)), as_json, lambda key: _show([key]))


def _show(keys: list[ApiKey]) -> None:
    print_table(
        ["id", "name", "tenant", "role", "user", "groups", "created (UTC)", "revoked"],
        [
            (
                *(key.id, key.name, key.tenant, key.role, key.user, ", ".join(key.groups)),
                *(f"{key.created_at:%F %R}", key.revoked_at and f"{key.revoked_at:%F %R}"),
            )
            for key in keys
        ],
        "No keys, so the server answers only this machine. `stepwell keys create` adds one.",
        whole=["id"],
    )
