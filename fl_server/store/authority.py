"""The federation's certificate authority."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Literal, cast

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fl_core.base import identity
from fl_core.base.errors import InputError
from fl_core.wire.settings import COORDINATOR_NAME

Role = Literal["coordinator", "client", "invitation"]

CERTIFICATE_DAYS = 365
_OWN_LIFETIME = timedelta(days=7300)
# A device's clock may be behind the coordinator's.
_BACKDATING = timedelta(days=1)
_ISSUER = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Shieldwall federation")])


@dataclass(frozen=True)
class Caller:
    """Who is on the other end, from the certificate that TLS has verified."""

    role: str
    name: str
    public_key: bytes
    expires_at: float

    @classmethod
    def from_pem(cls, pem: bytes) -> "Caller":
        certificate = x509.load_pem_x509_certificate(pem)
        subject = {attribute.oid: str(attribute.value) for attribute in certificate.subject}
        role, name = subject.get(NameOID.ORGANIZATIONAL_UNIT_NAME, ""), subject.get(NameOID.COMMON_NAME, "")
        return cls(role, name, identity.public_bytes(certificate.public_key()), identity.validity(pem)[1])


@dataclass(frozen=True)
class Authority:
    key: identity.PrivateKey = field(repr=False)
    certificate: bytes
    lifetime: timedelta = timedelta(days=CERTIFICATE_DAYS)
    """Of what it issues. Each is renewed halfway."""

    @classmethod
    def create(cls) -> "Authority":
        key = identity.generate_key()
        builder = _builder(_ISSUER, key.public_key(), _OWN_LIFETIME).add_extension(
            x509.BasicConstraints(True, 0), critical=True
        )
        signs_certificates = x509.KeyUsage(
            digital_signature=False,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            key_cert_sign=True,
            crl_sign=True,
            encipher_only=False,
            decipher_only=False,
        )
        return cls(key, _signed(builder.add_extension(signs_certificates, critical=True), key))

    def issue(self, role: Role, name: str, key: ec.EllipticCurvePublicKey, lifetime: timedelta | None = None) -> bytes:
        """The subject is ours to set. Nothing is copied from a request but its key."""
        hosts = [COORDINATOR_NAME] if role == "coordinator" else []
        return self._issue(role, name, key, lifetime or self.lifetime, hosts)

    def renew(self, client: Caller) -> bytes:
        """The key stays, and so does the fingerprint that peers have pinned."""
        key = serialization.load_der_public_key(client.public_key)
        return self.issue("client", client.name, cast(ec.EllipticCurvePublicKey, key))

    def issue_for_hosts(self, hosts: Sequence[str], key: ec.EllipticCurvePublicKey) -> bytes:
        """For the dashboard. Some browsers refuse a certificate that lasts longer than 825 days."""
        return self._issue("coordinator", "dashboard", key, min(self.lifetime, timedelta(days=800)), hosts)

    def _issue(
        self, role: Role, name: str, key: ec.EllipticCurvePublicKey, lifetime: timedelta, hosts: Sequence[str]
    ) -> bytes:
        subject = x509.Name(
            [x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, role), x509.NameAttribute(NameOID.COMMON_NAME, name)]
        )
        usage = ExtendedKeyUsageOID.SERVER_AUTH if role == "coordinator" else ExtendedKeyUsageOID.CLIENT_AUTH
        builder = _builder(subject, key, lifetime).add_extension(x509.BasicConstraints(False, None), critical=True)
        builder = builder.add_extension(x509.ExtendedKeyUsage([usage]), critical=True)
        if hosts:
            builder = builder.add_extension(x509.SubjectAlternativeName(list(map(_host_name, hosts))), critical=False)
        return _signed(builder, self.key)


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def requested_key(request_pem: bytes) -> ec.EllipticCurvePublicKey:
    """The key in a certificate request, once the request has proved that its sender holds it."""
    try:
        request = x509.load_pem_x509_csr(request_pem)
        key = request.public_key()
        if (
            request.is_signature_valid
            and isinstance(key, ec.EllipticCurvePublicKey)
            and isinstance(key.curve, ec.SECP256R1)
        ):
            return key
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        pass
    raise InputError("The certificate request is not a signed request for a P-256 key.")


def _builder(subject: x509.Name, key: ec.EllipticCurvePublicKey, lifetime: timedelta) -> x509.CertificateBuilder:
    now = datetime.now(timezone.utc)
    builder = x509.CertificateBuilder().issuer_name(_ISSUER).subject_name(subject).public_key(key)
    return (
        builder.serial_number(x509.random_serial_number())
        .not_valid_before(now - _BACKDATING)
        .not_valid_after(now + lifetime)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _signed(builder: x509.CertificateBuilder, key: identity.PrivateKey) -> bytes:
    builder = builder.add_extension(
        x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), critical=False
    )
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
