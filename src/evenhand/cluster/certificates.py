"""Mutual TLS by one file: a key and a certificate that signs itself. Whoever holds it is a member."""

import os
import re
import secrets
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from evenhand.records.errors import InputError
from evenhand.store.home import home

VARIABLE = "EVENHAND_CLUSTER_CERTIFICATE"
DAYS = 365


def usual_path() -> Path:
    return Path(os.environ.get(VARIABLE) or home() / "cluster.pem").expanduser()


def private_line() -> bytes | None:
    """Return the private key's second line, to find copies by. The first is mostly the same in every key."""
    with suppress(OSError):
        if found := re.search(rb"PRIVATE KEY-----\s+\S+\s+(\S{16,})", usual_path().read_bytes()):
            return found[1]
    return None


def make() -> str:
    """Return a new certificate and its key. Dask's `Security.temporary` fails on a machine whose clock is behind."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"evenhand-{secrets.token_hex(8)}")])
    times = now - timedelta(days=1), now + timedelta(days=DAYS)
    unsigned = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *times)
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (unsigned.sign(key, hashes.SHA256()).public_bytes(pem) + secret).decode()


def write(path: Path) -> None:
    pem = make()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(pem)
    except FileExistsError as error:
        raise InputError(f"{error.filename} exists, and a cluster may use it. Remove it, or name another.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
