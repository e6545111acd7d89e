"""A private certificate authority."""

from pathlib import Path

import trustme

from harness.process import LOOPBACK, scratch_folder


class Authority:
    """`certificate` is the PEM file that a client trusts."""

    def __init__(self) -> None:
        self._authority = trustme.CA()
        self.certificate = scratch_folder("authority") / "ca.pem"
        self._authority.cert_pem.write_to_path(self.certificate)

    def issue(self, *names: str, common_name: str | None = None) -> tuple[Path, Path]:
        """The certificate and key files for host names or addresses, by default the loopback ones."""
        folder = scratch_folder("certificate")
        issued = self._authority.issue_cert(*(names or (LOOPBACK, "localhost")), common_name=common_name)
        issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
        issued.private_key_pem.write_to_path(folder / "key.pem")
        return folder / "cert.pem", folder / "key.pem"
