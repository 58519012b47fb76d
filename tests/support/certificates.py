"""Self-signed certificates for servers and clients on the loopback address."""

import ssl
import subprocess
from pathlib import Path
from typing import NamedTuple


class Certificate(NamedTuple):
    """Each certificate is its own authority."""

    cert_file: Path
    key_file: Path

    @classmethod
    def make(cls, folder, name="server"):
        made = cls(folder / f"{name}.crt", folder / f"{name}.key")
        command = (
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}".split()
        )
        command += [
            "-addext",
            "subjectAltName=IP:127.0.0.1",
            "-keyout",
            made.key_file,
            "-out",
            made.cert_file,
        ]
        subprocess.run(command, check=True, capture_output=True)
        return made

    def server_context(self, client=None):
        """Return a context that serves this certificate, and demands the `client`'s if there is one."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self)
        if client:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(client.cert_file)
        return context
