"""Certificates as people make them for a database, with `openssl` and a guide."""

import datetime
import ipaddress
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness.process import scratch_folder

_DAY = datetime.timedelta(days=1)
_VERSION_3 = bytes.fromhex("a003020102")
_ECDSA_WITH_SHA_256 = bytes.fromhex("300a06082a8648ce3d040302")
AUTHORITY = x509.BasicConstraints(ca=True, path_length=None)


@dataclass(frozen=True)
class Issued:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    def files(self, *chain: "Issued") -> tuple[Path, Path]:
        folder, pem = scratch_folder("certificate"), serialization.Encoding.PEM
        (folder / "cert.pem").write_bytes(b"".join(each.certificate.public_bytes(pem) for each in (self, *chain)))
        key = self.key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (folder / "key.pem").write_bytes(key)
        return folder / "cert.pem", folder / "key.pem"


def names(*hosts: str) -> x509.SubjectAlternativeName:
    return x509.SubjectAlternativeName(
        x509.IPAddress(ipaddress.ip_address(host)) if host[0].isdigit() else x509.DNSName(host) for host in hosts
    )


def issue(name: str, issuer: Issued | None, *extensions: x509.ExtensionType, days: int = 2) -> Issued:
    """Without extensions it is of version 1, as from `openssl x509 -req`. Without an issuer it is self-signed."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    signer, issuers_name = (issuer.key, issuer.certificate.subject) if issuer else (key, subject)
    validity = now - 9 * _DAY, now + days * _DAY
    builder = x509.CertificateBuilder(issuers_name, subject, key.public_key(), x509.random_serial_number(), *validity)
    for extension in extensions:
        builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
    certificate = builder.sign(signer, hashes.SHA256())
    if not extensions:
        content = _encode(0x30, certificate.tbs_certificate_bytes.partition(_VERSION_3)[2])
        signature = _encode(0x03, b"\0" + signer.sign(content, ec.ECDSA(hashes.SHA256())))
        certificate = x509.load_der_x509_certificate(_encode(0x30, content + _ECDSA_WITH_SHA_256 + signature))
    return Issued(certificate, key)


def _encode(tag: int, value: bytes) -> bytes:
    length = len(value).to_bytes((len(value).bit_length() + 7) // 8)
    return bytes([tag, *([0x80 + len(length)] if len(value) > 127 else [])]) + length + value
