"""Real TLS on loopback, with a private certificate authority."""

import socket
import ssl
from contextlib import ExitStack, suppress

import pytest
import trustme
from support.strict import StrictServer

from loopbook import Agent
from loopbook.models import tls


def drain_connection(connection, _address):
    """Closing a socket with unread data would reset the connection before the client reads the TLS alert."""
    with suppress(OSError):
        while socket.socket.recv(connection, 65_536):
            pass


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(params=[False, True], ids=["openssl", "truststore"])
def start_tls_server(request, authority, clock, monkeypatch, tmp_path):
    monkeypatch.setattr(tls, "USES_TRUSTSTORE", request.param)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))

    def start(verify_mode=ssl.CERT_NONE, issuer=authority, host="127.0.0.1"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.verify_mode = verify_mode
        issuer.issue_cert(host).configure_cert(context)
        authority.configure_trust(context)
        server = StrictServer("openai", lambda _: "Done.")
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.handle_error = drain_connection
        server.url = server.url.replace("http:", "https:")
        return stack.enter_context(server)

    with ExitStack() as stack:
        yield start


def test_only_a_trusted_certificate_for_the_host_is_accepted(start_tls_server):
    assert Agent(start_tls_server().create_model()).run("Go.").output == "Done."
    for server in (start_tls_server(issuer=trustme.CA()), start_tls_server(host="other.example")):
        assert "is not trusted" in Agent(server.create_model()).run("Go.").reason
        assert server.bodies == []


def test_certificate_is_verified_without_any_variable(start_tls_server, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    assert "is not trusted" in Agent(start_tls_server(issuer=trustme.CA()).create_model()).run("Go.").reason


def test_changed_authority_file_is_loaded_again(start_tls_server, tmp_path):
    issuer = trustme.CA()
    agent = Agent(start_tls_server(issuer=issuer).create_model())
    assert agent.run("Go.").status == "failed"
    issuer.cert_pem.write_to_path(tmp_path / "authority.pem")
    assert agent.run("Go.").output == "Done."


def test_client_certificate_is_sent_only_to_the_environment_origin(start_tls_server, authority, monkeypatch, tmp_path):
    server = start_tls_server(ssl.CERT_REQUIRED)
    monkeypatch.setenv("LOOPBOOK_CLIENT_CERT", str(tmp_path / "client.pem"))
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    assert "Cannot load LOOPBOOK_CLIENT_CERT" in Agent(server.create_model()).run("Go.").reason
    authority.issue_cert("client.example").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
    assert Agent(server.create_model()).run("Go.").output == "Done."
    monkeypatch.delenv("OPENAI_BASE_URL")
    run = Agent(server.create_model(retries=0)).run("Go.")
    assert "client certificate" in run.reason and len(server.bodies) == 1


def test_ssl_context_replaces_the_defaults(start_tls_server, authority):
    issuer = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    issuer.configure_trust(context)
    authority.issue_cert("client.example").configure_cert(context)
    server = start_tls_server(ssl.CERT_REQUIRED, issuer)
    assert Agent(server.create_model(ssl_context=context)).run("Go.").output == "Done."
