"""TLS contexts that use the system's trust store, and a client certificate from the environment."""

import os
import ssl
import sys
import threading
from typing import NamedTuple

from .._internal import threads
from .failures import Failure

# On Linux, OpenSSL reads the system's store itself, and truststore would reload it for each connection.
USES_TRUSTSTORE = sys.platform in ("darwin", "win32")


class _CachedContext(NamedTuple):
    context: ssl.SSLContext
    modification_times: tuple[float, ...]


_contexts: dict[tuple[str | None, ...], _CachedContext] = {}  # by the paths of their files
_lock = threading.Lock()  # requests share connections only if they have the same context


def _get_paths(uses_client_certificate: bool) -> tuple[str | None, ...]:
    variables = ["SSL_CERT_FILE", "SSL_CERT_DIR"]
    if uses_client_certificate:
        variables += ["LOOPBOOK_CLIENT_CERT", "LOOPBOOK_CLIENT_KEY"]
    return tuple(os.environ.get(variable) or None for variable in variables)


def uses_default_settings(uses_client_certificate: bool) -> bool:
    """Whether `get_ssl_context` would return the equivalent of `ssl.create_default_context()` without variables."""
    return not USES_TRUSTSTORE and not any(_get_paths(uses_client_certificate))


async def get_ssl_context(uses_client_certificate: bool) -> ssl.SSLContext:
    """Return a shared context, which is replaced when one of its files changes."""
    paths = _get_paths(uses_client_certificate)
    modification_times = tuple(os.path.getmtime(path) for path in paths if path and os.path.exists(path))
    cached = _contexts.get(paths)
    if cached and cached.modification_times == modification_times:
        return cached.context
    return await threads.run_in_thread(lambda: _load_context(paths, modification_times))


def _load_context(paths: tuple[str | None, ...], modification_times: tuple[float, ...]) -> ssl.SSLContext:
    with _lock:
        if paths not in _contexts or _contexts[paths].modification_times != modification_times:
            _contexts[paths] = _CachedContext(_create_context(*paths), modification_times)
        return _contexts[paths].context


def _create_context(
    ca_file: str | None,
    ca_directory: str | None,
    certificate_file: str | None = None,
    key_file: str | None = None,
) -> ssl.SSLContext:
    context: ssl.SSLContext
    if USES_TRUSTSTORE:
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if ca_file or ca_directory:
            context.load_verify_locations(ca_file, ca_directory)
    else:
        context = ssl.create_default_context()
    if certificate_file:
        try:
            context.load_cert_chain(certificate_file, key_file, password="")  # without it, OpenSSL would prompt
        except OSError as error:
            message = f"Cannot load LOOPBOOK_CLIENT_CERT and LOOPBOOK_CLIENT_KEY as unencrypted PEM files: {error}"
            raise Failure(message, "fatal") from error
    return context
