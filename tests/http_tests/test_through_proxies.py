"""Members reach a collection behind nginx, and through a proxy of their own."""

import base64
import contextlib
import datetime
import http.server
import ipaddress
import os
import selectors
import shutil
import socket
import threading
import time

import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import secure_agg as sa
from http_tests.served import large
from secure_agg._addresses import Address
from secure_agg._proxies import choose_proxy

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
  access_log off;
  client_body_temp_path body; proxy_temp_path proxy;
  fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  server {{
    listen {address} ssl; ssl_certificate tls.pem; ssl_certificate_key tls.pem;
    location /sums/may/ {{ proxy_pass {url}/; }}
    location /roomy/ {{ client_max_body_size 0; proxy_pass {url}/; }}
    location /login/ {{ default_type text/html; return 200 "<h1>Sign in</h1>"; }}
    location /moved/ {{ return 302 /login/; }}
  }}
}}
"""


def write_certificate(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=hub.test"), datetime.timedelta(1)
    hosts = [x509.DNSName("hub.test"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(x509.SubjectAlternativeName(hosts), False).sign(
        key, hashes.SHA256()
    )
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    path.write_bytes(
        signed.public_bytes(pem) + key.private_bytes(pem, form, serialization.NoEncryption())
    )


@pytest.fixture
def nginx(deployment, monkeypatch):
    """Starts nginx in front of a server, and returns its URL."""
    if not (program := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")):
        needed = os.environ.get("SECURE_AGG_NEEDS_NGINX")
        (pytest.fail if needed else pytest.skip)("nginx is not installed")
    folder, address = deployment.folder, deployment.address
    write_certificate(folder / "tls.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(folder / "tls.pem"))

    def start(served):
        (folder / "nginx.conf").write_text(NGINX.format(address=address, url=served.url))
        process = deployment.spawn(program, "-e", "stderr", "-p", folder, "-c", "nginx.conf")
        while not (folder / "nginx.pid").exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.02)
        return f"https://{address}"

    return start


class Tunnel(http.server.BaseHTTPRequestHandler):
    """Takes every host to loopback."""

    def do_CONNECT(self):
        self.server.asked.append(self.path)
        if self.headers["Proxy-Authorization"] != f"Basic {base64.b64encode(b'me:p w').decode()}":
            self.send_error(407)
            return
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far:
            self.send_response(200)
            self.end_headers()
            with selectors.DefaultSelector() as ends, contextlib.suppress(ConnectionError):
                ends.register(far, selectors.EVENT_READ, self.connection)
                ends.register(self.connection, selectors.EVENT_READ, far)
                while data := (end := ends.select()[0][0]).fileobj.recv(2**16):
                    end.data.sendall(data)


@pytest.fixture
def proxy(monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Tunnel) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%20w@127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


def test_a_round_through_a_tunnel_to_nginx_under_a_prefix(served, nginx, proxy):
    site = nginx(served).replace("127.0.0.1", "hub.test")
    served.check_whole_round(f"{site}/sums/may/")
    assert set(proxy.asked) == {site.removeprefix("https://")}


def test_what_stands_in_the_way_is_explained(served, nginx, monkeypatch):
    site, data = nginx(served), served.submit("ann")
    cases = {
        f"{site}/login": "200 OK with a web page",
        f"{site}/moved": "redirects to .*/login/",
        f"{site}/sums/may/more": "nothing at this path",
        f"http://{site[8:]}/sums/may": "400 Bad Request with a web page",
        served.url.replace("http", "https"): "does not speak TLS",
    }
    for url, reason in cases.items():
        with pytest.raises(sa.ProtocolError, match=reason):
            served.send("ann", data, url=url)
    served.running.close()
    with pytest.raises(sa.ProtocolError, match="gave up.*502"):
        served.send("ann", data, url=f"{site}/sums/may", timeout=1)
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(sa.ProtocolError, match="certificate.*not trusted"):
        served.send("ann", data, url=site)


def test_the_limit_of_nginx_is_told_from_that_of_the_terms(deployment, nginx):
    served = large(deployment)
    site, data = nginx(served), served.submit("ann", np.arange(300_000))
    with pytest.raises(sa.ProtocolError, match="client_max_body_size"):
        served.send("ann", data, url=f"{site}/sums/may")
    with pytest.raises(sa.ProtocolError, match="too large for a submission"):
        served.send("ann", data * 5, url=f"{site}/roomy")
    assert served.send("ann", data, url=f"{site}/roomy")


def test_a_proxy_gets_its_password_and_is_passed_by_for_loopback(served, proxy, monkeypatch):
    url, data = f"http://hub.test:{served.port}", served.submit("ann")
    assert served.send("ann", data) and not proxy.asked
    assert served.send("ann", data, url=url) and proxy.asked
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:secret@127.0.0.1:{proxy.server_port}")
    with pytest.raises(sa.ProtocolError, match="407.*password") as refused:
        served.send("ann", data, url=url)
    assert "secret" not in str(refused.value)


def test_no_proxy_counts_and_the_variables_of_grpc_do_not(monkeypatch):
    for name, value in {
        "HTTPS_PROXY": "a:1",
        "grpc_proxy": "b:2",
        "NO_PROXY": ".near.test",
    }.items():
        monkeypatch.setenv(name, value)
    assert choose_proxy(Address("hub.far.test", 443)).place == "a:1"
    assert choose_proxy(Address("hub.near.test", 443)) is None
