"""A certificate for servers on loopback."""

import ssl
import subprocess

from support.programs import require_program


class Certificate:
    """Self-signed, for 127.0.0.1. A client trusts it when SSL_CERT_FILE names `file`."""

    def __init__(self, folder):
        self.file, key = folder / "server.crt", folder / "server.key"
        options = (
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
            " -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
        )
        command = [require_program("openssl"), *options.split(), "-keyout", key, "-out", self.file]
        subprocess.run(command, check=True, capture_output=True)
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(self.file, key)
