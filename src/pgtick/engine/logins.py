"""Decides how a node logs in for an owner, and whether it may."""

from psycopg.conninfo import conninfo_to_dict

from pgtick.engine.run import Login
from pgtick.engine.settings import NodeSettings
from pgtick.store.site import Keywords, Site


class Refusal(Exception):
    """This node cannot log in there. Another node may be able to."""


def login_keywords(settings: NodeSettings, site: Site, login: Login) -> tuple[Keywords, str | None]:
    """Gives libpq's keywords, and the role to become if the login only stands in for the owner."""
    owner = login.owner
    assert owner is not None
    if not (login.is_member or owner in settings.owners or owner in settings.logins):
        raise Refusal(
            f'node "{settings.name}" does not run jobs of role "{owner}": list that role under '
            f'"owners" in the node\'s settings, or grant it to "{site.owner}"'
        )
    mapped = settings.logins.get(owner, owner)
    if owner in settings.logins and "=" in mapped:
        given = {key: str(value) for key, value in conninfo_to_dict(mapped).items()}
        keywords = site.as_role("")
        del keywords["user"]
        keywords |= given if "service" in given else {"user": owner} | given
    else:
        keywords = site.as_role(mapped)
    # In a connection string of its own, dbname is only ever a name.
    keywords["dbname"] = login.database
    return keywords, None if keywords.get("user") == owner else owner


def advice(login: Login, reason: str) -> str:
    if "not permitted to log in" in reason:
        return f'Give role "{login.owner}" LOGIN, or name a login for it in the node\'s settings.'
    if "pg_hba.conf" in reason or "authentication" in reason or "password" in reason:
        return (
            f'Jobs log in as their owner: give the node credentials for "{login.owner}" '
            "(in .pgpass, say), and let that role in through pg_hba.conf."
        )
    return f'See that role "{login.owner}" may connect to database "{login.database}".'
