"""Exception types and functions of the standard library and of common clients, by module.

A module is looked up in `sys.modules` and never imported: if it is not loaded, it raised nothing.
"""

import sys
from collections.abc import Mapping

type NamesByModule = Mapping[str, tuple[str, ...]]

_HTTPX_MODULES = ("httpx", "httpx2", "httpcore", "httpcore2")

# Raised before the request is sent, whatever low-level error they wrap.
NOT_SENT: NamesByModule = {
    "builtins": ("ConnectionRefusedError",),
    "socket": ("gaierror", "herror"),
    "ssl": ("SSLCertVerificationError",),
    "http.client": ("InvalidURL",),
    "urllib3.exceptions": ("ConnectTimeoutError", "EmptyPoolError", "LocationValueError"),
    "requests.exceptions": ("ConnectTimeout", "InvalidSchema", "InvalidURL", "MissingSchema"),
    **dict.fromkeys(_HTTPX_MODULES, ("ConnectError", "ConnectTimeout", "PoolTimeout", "UnsupportedProtocol")),
    "aiohttp.client_exceptions": ("ClientConnectorError", "ConnectionTimeoutError", "InvalidURL"),
    "botocore.exceptions": ("ConnectTimeoutError", "NoCredentialsError", "ParamValidationError"),
    "psycopg.errors": ("ConnectionTimeout",),
    "psycopg_pool": ("PoolTimeout",),
    "sqlalchemy.exc": ("TimeoutError",),
    "redis.exceptions": ("AuthenticationError", "BusyLoadingError"),
    "smtplib": (
        "SMTPAuthenticationError",
        "SMTPConnectError",
        "SMTPDataError",
        "SMTPHeloError",
        "SMTPRecipientsRefused",
        "SMTPSenderRefused",
    ),
}

# The request may have arrived, unless the traceback or a wrapped error shows that no connection was made.
NO_RESPONSE: NamesByModule = {
    "builtins": ("ConnectionError", "TimeoutError"),
    "asyncio.exceptions": ("CancelledError", "IncompleteReadError"),
    "concurrent.futures": ("BrokenExecutor",),
    "multiprocessing.context": ("TimeoutError",),
    "subprocess": ("TimeoutExpired",),
    "ssl": ("SSLError",),
    "smtplib": ("SMTPServerDisconnected",),
    "http.client": ("BadStatusLine", "IncompleteRead", "LineTooLong", "UnknownProtocol"),
    "urllib.error": ("ContentTooShortError",),
    "urllib3.exceptions": ("ProtocolError", "ResponseError", "SSLError", "TimeoutError"),
    "requests.exceptions": ("ChunkedEncodingError", "ConnectionError", "RetryError", "Timeout"),
    **dict.fromkeys(_HTTPX_MODULES, ("NetworkError", "RemoteProtocolError", "TimeoutException")),
    "aiohttp.client_exceptions": ("ClientConnectionError", "ClientPayloadError"),
    "aiohttp.http_exceptions": ("HttpProcessingError",),
    "anyio": ("BrokenResourceError", "BrokenWorkerProcess", "EndOfStream", "IncompleteRead"),
    "websockets.exceptions": ("ConnectionClosedError",),
    **dict.fromkeys(("openai", "anthropic", "stripe._error"), ("APIConnectionError",)),
    "google.api_core.exceptions": ("RetryError",),
    "botocore.exceptions": ("ConnectionError", "HTTPClientError", "IncompleteReadError"),
    "asyncpg.exceptions": ("PostgresConnectionError",),
    "redis.exceptions": ("ConnectionError", "TimeoutError"),
    "pymongo.errors": ("ConnectionFailure", "WTimeoutError"),
    "playwright._impl._errors": ("TimeoutError",),
}

# These have no SQLSTATE when the client, not the server, detected the failure.
POSTGRES_CLIENT_ERRORS: NamesByModule = dict.fromkeys(("psycopg", "psycopg2"), ("OperationalError",))
MYSQL_ERRORS: NamesByModule = dict.fromkeys(("pymysql.err", "MySQLdb", "mysql.connector.errors"), ("Error",))
GRPC_ERRORS: NamesByModule = {"grpc": ("RpcError",)}
PROCESS_ERRORS: NamesByModule = {"subprocess": ("CalledProcessError",)}
HTTP_STATUS_IN_CODE: NamesByModule = {
    "google.genai.errors": ("APIError",),
    "google.api_core.exceptions": ("GoogleAPICallError",),
    "tornado.httpclient": ("HTTPClientError",),
}

# An error whose traceback passes through one of these was raised while connecting.
CONNECT_FUNCTIONS: NamesByModule = {
    "socket": ("create_connection", "getaddrinfo"),
    "ssl": ("do_handshake",),
    "smtplib": ("connect", "login", "starttls"),
    "asyncio.base_events": ("create_connection",),
    **dict.fromkeys(
        (
            "asyncpg.connection",
            "psycopg.connection",
            "psycopg.connection_async",
            "psycopg2",
            "pymysql.connections",
        ),
        ("connect",),
    ),
    **dict.fromkeys(("redis.connection", "redis.asyncio.connection"), ("_connect",)),
}

# An error that one of these packages catches is part of the operation that then fails.
CLIENT_PACKAGES = frozenset(
    {module.partition(".")[0] for module in (*NOT_SENT, *NO_RESPONSE, *CONNECT_FUNCTIONS)}
    | {"aiohappyeyeballs", "contextlib"}
)


def is_instance(error: BaseException, types: NamesByModule) -> bool:
    """Whether `error` is an instance of one of `types` whose module is loaded."""
    for module_name, type_names in types.items():
        namespace = getattr(sys.modules.get(module_name), "__dict__", {})  # `getattr` could start a lazy import
        if any(namespace.get(name) in type(error).__mro__ for name in type_names):
            return True
    return False
