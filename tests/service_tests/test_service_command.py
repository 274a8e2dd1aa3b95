"""`secure-agg executor-service` as a process."""

import contextlib
import datetime
import ipaddress
import signal
import socket
import subprocess
import sys

import federated_language as fl
import grpc
import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import secure_agg as sa

MAIN = "from secure_agg._cli.main import main; main()"
COMMAND = [sys.executable, "-c", MAIN, "executor-service"]


@fl.federated_computation(fl.FederatedType(np.int32, fl.CLIENTS))
def total(counts):
    return fl.federated_secure_sum(counts, 100)


@contextlib.contextmanager
def service(*options):
    arguments = [*COMMAND, "--listen", "127.0.0.1:0", *options]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
        finally:
            process.kill()


def self_signed(folder, name):
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(loopback, False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    paths = folder / f"{name}.key", folder / f"{name}.pem"
    paths[0].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    paths[1].write_bytes(certificate.public_bytes(pem))
    return paths


def test_it_serves_until_interrupted():
    with service("--protocol", "two-server") as address, sa.context(remote=address):
        assert total([3, 14, 15]) == 32


def test_tls_admits_only_known_callers(tmp_path):
    (key, cert), member, stranger = (self_signed(tmp_path, x) for x in ("a", "b", "c"))

    def credentials(*identity):
        return grpc.ssl_channel_credentials(*(path.read_bytes() for path in (cert, *identity)))

    with service("--tls-cert", cert, "--tls-key", key, "--tls-client-ca", member[1]) as address:
        for refused in (None, credentials(), credentials(*stranger)):
            with pytest.raises(sa.ProtocolError, match="cannot reach"):
                sa.RemoteExecutor(address, credentials=refused)
        with sa.context(remote=address, credentials=credentials(*member)):
            assert total([1, 2, 3]) == 6


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ([], "in use"),
        (["--protocol", "none"], "none"),
        (["--max-values", "0"], "positive"),
        (["--tls-key", __file__], "all three"),
        (["--tls-cert", __file__, "--tls-key", __file__, "--tls-client-ca", __file__], "PEM"),
    ],
)
def test_bad_options_get_one_line_and_status_2(options, reason):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        done = subprocess.run(
            [*COMMAND, "--listen", listen, *options], capture_output=True, text=True, timeout=60
        )
    assert done.returncode == 2
    assert len(done.stderr.splitlines()) == 1
    assert reason in done.stderr
