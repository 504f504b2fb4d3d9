"""The field that `fleet join` has made this machine's default."""

import json
import os
from dataclasses import replace
from pathlib import Path

from fleet.field.address import PASSWORD_VARIABLE, Address, parse_address
from tuner.core.errors import InputError
from tuner.core.home import home_path, write_private

FORMAT = 1
EMBEDDED = "embedded"


def joined_file() -> Path:
    return home_path() / "joined.json"


def joined() -> Address | None:
    try:
        saved = json.loads(joined_file().read_bytes())
        if saved["format"] > FORMAT:
            raise InputError(f"{joined_file()}: is of a newer Fleet. Upgrade this one.")
        return replace(parse_address(saved["url"]), password=str(saved["password"]))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        raise InputError(
            f"{joined_file()}: cannot be read. Run `fleet join URL` again, or `fleet leave`."
        ) from None


def save(address: Address) -> None:
    saved = {"format": FORMAT, "url": address.url, "password": address.password}
    write_private(joined_file(), json.dumps(saved))


def address_for(url: str | None) -> Address | None:
    """None for the embedded field. A URL without a password takes one that is known."""
    if url == EMBEDDED:
        return None
    if not url:
        return joined()
    address = parse_address(url)
    if password := address.password or os.environ.get(PASSWORD_VARIABLE):
        return replace(address, password=password)
    try:
        saved = joined()
    except InputError:
        return address
    if (
        saved
        and (saved.hosts, saved.path, saved.scheme) == (address.hosts, address.path, address.scheme)
        and address.user in ("", saved.user)
    ):
        return replace(
            address, user=saved.user, password=saved.password, tls=address.tls or saved.tls
        )
    return address
