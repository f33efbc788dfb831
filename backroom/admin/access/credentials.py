"""Random secrets that stand for a caller: sessions, login links and API tokens. Only digests are stored."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection

from backroom import values
from backroom.admin import names
from backroom.admin.access.model import ADMINISTRATOR, ROLES, Principal, check_name
from backroom.backend import Backend
from backroom.errors import WrongState
from backroom.store.sql import Sql
from backroom.values import Duration

SESSION, LINK, TOKEN = "session", "link", "token"
SESSION_AGE = 12 * 3600
LINK_AGE = 3600
FIRST_ADMINISTRATOR = "first administrator"
"""Whom a link logs in when it names no user. With its space, it is no user's name."""

_ISSUE = Sql("""
    INSERT INTO backroom_credentials (app, digest, kind, name, role, via, created, expires)
    VALUES (:app, :digest, :kind, :name, :role, :via, :now, :expires) ON CONFLICT DO NOTHING""")
_EXPIRE = Sql("DELETE FROM backroom_credentials WHERE app = :app AND expires < :now")
# A user's role is read each time, so that a change reaches the sessions that are open.
_HOLDER = Sql("""
    SELECT held.name, coalesce(held.role, users.role) AS role, held.via, held.expires
    FROM backroom_credentials AS held
    LEFT JOIN backroom_users AS users ON users.app = held.app AND users.name = held.name
    WHERE held.app = :app AND held.digest = :digest AND held.kind = :kind""")
_REVOKE = Sql("DELETE FROM backroom_credentials WHERE app = :app AND digest = :digest")
_REVOKE_NAMED = Sql("DELETE FROM backroom_credentials WHERE app = :app AND name = :name AND kind IN :kinds")
_TOKENS = Sql("""
    SELECT name, role, created, expires FROM backroom_credentials
    WHERE app = :app AND kind = 'token' ORDER BY name""")
_MAKE_KEY = Sql(
    "INSERT INTO backroom_signing_keys (app, secret) VALUES (:app, :secret) ON CONFLICT DO NOTHING"
)
_KEY = Sql("SELECT secret FROM backroom_signing_keys WHERE app = :app")


@dataclass(frozen=True)
class Token:
    name: str
    role: str
    created: datetime
    expires: datetime | None


def holder(backend: Backend, kind: str, secret: str) -> Principal | None:
    with backend.store.signals.read() as connection:
        found = _HOLDER(connection, app=backend.app, kind=kind, digest=digest(secret)).first()
    if not found or not found.role or (found.expires is not None and found.expires < backend.store.now()):
        return None
    return Principal(found.name, found.role, found.via)


def open_session(backend: Backend, principal: Principal) -> str:
    return _issue(backend, SESSION, principal.name, _own_role(principal.name), principal.via, SESSION_AGE)


def make_link(backend: Backend, user: str | None = None) -> str:
    name = user or FIRST_ADMINISTRATOR
    return _issue(backend, LINK, name, _own_role(name), LINK, LINK_AGE)


def redeem_link(backend: Backend, secret: str) -> Principal | None:
    """A link works once."""
    principal = holder(backend, LINK, secret)
    return principal if principal and revoke(backend, secret) else None


def make_token(backend: Backend, name: str, role: str, lifetime: Duration | None = None) -> str:
    check_name("a token", name)
    values.one_of("role", role, ROLES)
    age = None if lifetime is None else values.seconds("lifetime", lifetime, positive=True)
    return _issue(backend, TOKEN, name, role, TOKEN, age)


def tokens(backend: Backend) -> list[Token]:
    with backend.store.signals.read() as connection:
        return [
            Token(name, role, values.moment(created), expires and values.moment(expires))
            for name, role, created, expires in _TOKENS(connection, app=backend.app)
        ]


def revoke_token(backend: Backend, name: str) -> None:
    names.find("token", name, tokens(backend))
    with backend.store.signals.write_one() as connection:
        _REVOKE_NAMED(connection, app=backend.app, name=name, kinds=[TOKEN])


def revoke(backend: Backend, secret: str) -> bool:
    with backend.store.signals.write_one() as connection:
        return _REVOKE(connection, app=backend.app, digest=digest(secret)).rowcount > 0


def revoke_all_of(connection: Connection, app: str, user: str) -> None:
    _REVOKE_NAMED(connection, app=app, name=user, kinds=[SESSION, LINK])


def revoke_first_links(connection: Connection, app: str) -> None:
    """Links that nodes have printed stop working once there is a real administrator."""
    _REVOKE_NAMED(connection, app=app, name=FIRST_ADMINISTRATOR, kinds=[LINK])


def signing_key(backend: Backend) -> str:
    """What every node signs cookies with. The first to ask makes it."""
    with backend.store.signals.write_one() as connection:
        _MAKE_KEY(connection, app=backend.app, secret=secrets.token_urlsafe(32))
        return str(_KEY(connection, app=backend.app).scalar_one())


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _own_role(name: str) -> str | None:
    return ADMINISTRATOR if name == FIRST_ADMINISTRATOR else None


def _issue(backend: Backend, kind: str, name: str, role: str | None, via: str, age: float | None) -> str:
    secret = ("br_" if kind == TOKEN else "") + secrets.token_urlsafe(32)
    row = {"app": backend.app, "digest": digest(secret), "kind": kind, "name": name, "role": role, "via": via}
    with backend.store.signals.write_one() as connection:
        now = backend.store.clock(connection)
        _EXPIRE(connection, app=backend.app, now=now)
        if not _ISSUE(connection, now=now, expires=age and now + age, **row).rowcount:
            raise WrongState(f'The token "{name}" exists. Revoke it first, or choose another name.')
    return secret
