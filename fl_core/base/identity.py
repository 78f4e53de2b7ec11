"""A client's long-lived key. The same P-256 key serves TLS and signs its part in a round."""

import functools
import hashlib
from typing import Annotated

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from pydantic import AfterValidator

from fl_core.base.errors import InputError

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$"
PrivateKey = ec.EllipticCurvePrivateKey
_LONGEST_KEY_BYTES = 256
# Peers' keys come again in every round.
_load_public_key = functools.lru_cache(maxsize=4096)(serialization.load_der_public_key)


def generate_key() -> PrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_to_pem(key: PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def key_from_pem(pem: bytes) -> PrivateKey:
    try:
        key = serialization.load_pem_private_key(pem, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, PrivateKey):
        raise InputError("A private key is damaged. Restore the folder that holds it from a backup.")
    return key


def public_bytes(key: PublicKeyTypes) -> bytes:
    return key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)


def validity(certificate_pem: bytes) -> tuple[float, float]:
    """From and until, in seconds since 1970."""
    certificate = x509.load_pem_x509_certificate(certificate_pem)
    return certificate.not_valid_before_utc.timestamp(), certificate.not_valid_after_utc.timestamp()


def _checked_certificate(pem: str) -> str:
    try:
        validity(pem.encode())
    except x509.InvalidVersion:
        raise ValueError("not an X.509 certificate") from None
    return pem


CertificateText = Annotated[str, AfterValidator(_checked_certificate)]


def fingerprint(public_key: bytes) -> str:
    """What a site pins. It names the key, so it outlives any one certificate."""
    return hashlib.sha256(public_key).hexdigest()


def sign(key: PrivateKey, statement: bytes) -> bytes:
    r, s = utils.decode_dss_signature(key.sign(statement, ec.ECDSA(hashes.SHA256())))
    return r.to_bytes(32, "big") + s.to_bytes(32, "big")


def is_signed(public_key: bytes, statement: bytes, signature: bytes) -> bool:
    r, s = int.from_bytes(signature[:32], "big"), int.from_bytes(signature[32:], "big")
    try:
        key = _load_public_key(public_key) if len(public_key) <= _LONGEST_KEY_BYTES else None
        if len(signature) != 64 or not isinstance(key, ec.EllipticCurvePublicKey):
            return False
        key.verify(utils.encode_dss_signature(r, s), statement, ec.ECDSA(hashes.SHA256()))
    except (InvalidSignature, UnsupportedAlgorithm, ValueError):
        return False
    return True
