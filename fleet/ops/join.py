"""Joins this machine to a Redis field."""

import getpass
import logging
import sys
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

from fleet.core.errors import PasswordRefused, ReadOnly
from fleet.core.status_line import STATUS_LINE
from fleet.field import open_at
from fleet.field.address import Address, address_for, save
from fleet.field.base import Field
from fleet.field.records import Submission
from fleet.field.sqlite import EmbeddedField
from fleet.field.transfer import Transferred, merge_into
from tuner.core.config import digest_of
from tuner.core.errors import InputError
from tuner.core.home import home_folder, write_private
from tuner.core.reading import read_stream

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 4 * 2**20


def join_field(url: str, password_file: str | None, ca: Path | None) -> tuple[Address, Transferred]:
    """Uploads the embedded field's history, and saves the address as this machine's default."""
    if not url or (address := address_for(url)) is None:
        raise InputError("name a Redis field to join. `fleet leave` goes back to the embedded one.")
    if password_file is not None:
        address = replace(address, password=_read(password_file, "--password-file").strip())
    if ca is not None:
        address = _with_certificate(address, ca)
    address, field = _open_asking_for_password(address)
    with closing(field):
        try:
            moved = _upload_history(field)
        except ReadOnly:
            log.warning("This user may only read, so this machine's history stays here.")
            moved = Transferred()
    save(address)
    return address, moved


def _open_asking_for_password(address: Address) -> tuple[Address, Field]:
    try:
        return address, open_at(address)
    except PasswordRefused:
        if sys.stdin is None or not sys.stdin.isatty():
            raise
    try:
        with STATUS_LINE.hidden():
            password = getpass.getpass(f"Password for {address.url}: ").strip()
    except EOFError:
        raise InputError("no password was given.") from None
    address = replace(address, password=password)
    return address, open_at(address)


def _upload_history(field: Field) -> Transferred:
    with closing(open_at(None)) as embedded:
        assert isinstance(embedded, EmbeddedField)
        moved = merge_into(embedded, field)
        for name in embedded.revisions(Submission.KIND).keys() - field.revisions(Submission.KIND):
            log.warning(
                "%s has been deleted from that field, so it stays here. To upload it all the same: "
                "fleet dump --field embedded FILE, and fleet restore FILE.",
                name,
            )
    return moved


def _with_certificate(address: Address, ca: Path) -> Address:
    if not address.scheme.startswith("rediss"):
        raise InputError("--ca goes with TLS. Begin the URL with rediss://.")
    if "BEGIN CERTIFICATE" not in (text := _read(str(ca), "--ca")):
        raise InputError(f"--ca: {ca} is not a certificate in PEM form.")
    write_private(kept := home_folder("trusted") / f"{digest_of(text)}.crt", text)
    return replace(address, tls=tuple((dict(address.tls) | {"ssl_ca_certs": str(kept)}).items()))


def _read(file: str, option: str) -> str:
    try:
        with (
            STATUS_LINE.hidden(),
            nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb") as stream,
        ):
            data = read_stream(stream, option, MAX_FILE_BYTES, "Name another file.")
        return data.decode().replace("\r\n", "\n")
    except OSError as error:
        raise InputError(f"{option}: the file cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{option}: the file is not text.") from None
