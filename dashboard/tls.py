"""The dashboard's certificate, and the trust that `--server-dir` puts in it."""

import asyncio
import contextlib
import logging
import ssl
import time

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from fl_core.base import identity
from fl_core.base.addresses import split_address
from fl_core.base.errors import InputError, ShieldwallError
from fl_core.base.files import write_atomically
from fl_server.store.folder import ServerFolder

log = logging.getLogger(__name__)

_LOOK_SECONDS = 2


async def keep_renewing(folder: ServerFolder, context: ssl.SSLContext) -> None:
    """Ours is issued again each day. An operator's own is read again when its files change."""
    loaded = None
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        if (edition := _edition(folder)) != loaded:
            loaded = edition
            try:
                certificate, key = await asyncio.to_thread(certificate_files, folder)
                context.load_cert_chain(str(certificate), key)
            except (ShieldwallError, OSError) as error:
                log.error("The dashboard keeps the certificate that it has. %s", error)


def _edition(folder: ServerFolder) -> object:
    settings = folder.settings
    if settings.tls_certificate and settings.tls_key:
        with contextlib.suppress(OSError):
            return settings.tls_certificate.stat().st_ctime_ns, settings.tls_key.stat().st_ctime_ns
    return time.time() // min(86400, settings.certificate_days * 86400 / 4)


def certificate_files(folder: ServerFolder) -> tuple[str, str] | tuple[None, None]:
    """The certificate and its key. Unless the operator gave a pair, a new one is issued each time."""
    settings = folder.settings
    if not settings.serves_tls:
        return None, None
    if settings.tls_certificate:
        pair = str(settings.tls_certificate), str(settings.tls_key)
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*pair, password="")
        except OSError as error:
            raise InputError(
                f"{' and '.join(pair)} are not a PEM certificate and its unencrypted key: {error}"
            ) from None
        return pair
    hosts = {split_address(address, "server.json")[0] for address in (settings.advertise, settings.http)}
    hosts = (hosts - {"0.0.0.0", "::"}) | {"localhost", "127.0.0.1", "::1"}
    key, file = identity.generate_key(), folder.path / "dashboard.pem"
    write_atomically(
        file, identity.key_to_pem(key) + folder.authority().issue_for_hosts(sorted(hosts), key.public_key())
    )
    return str(file), str(file)


def local_trust(folder: ServerFolder) -> ssl.SSLContext:
    if (own := folder.settings.tls_certificate) is None:
        return ssl.create_default_context(cafile=folder.path / "authority.crt")
    try:
        first = x509.load_pem_x509_certificates(own.read_bytes())[0]
    except ValueError:
        raise InputError(f"{own} is not a PEM certificate.") from None
    # That one certificate is trusted, and not its issuers. It names the public address, and this dials a local one.
    context = ssl.create_default_context(cadata=first.public_bytes(Encoding.DER))
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
