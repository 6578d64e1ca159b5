"""The interface of a cloud's default credentials. Each cloud's library is imported at the first request."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, ClassVar

from ..._internal import threads
from ..._internal.redaction import redact_values, register_secret
from ..failures import Failure

MAX_RETAINED_SECRETS = 16  # a response can quote a token that was replaced while its request was in flight


class CloudCredentials(ABC):
    """The credentials that a cloud's library finds in the environment. Threads and event loops can share them."""

    extra: ClassVar[str]
    module: ClassVar[str]
    login_hint: ClassVar[str]

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._source: Any = None
        self._secrets: deque[str] = deque(maxlen=MAX_RETAINED_SECRETS)

    def is_installed(self) -> bool:
        try:
            return find_spec(self.module) is not None
        except ModuleNotFoundError:  # its parent package is missing
            return False

    async def authorize_request(self, url: str, headers: Mapping[str, str], body: memoryview) -> dict[str, str]:
        """Return `headers` with those that authenticate this POST request. Raise `Failure` if there are none."""
        return await threads.run_in_thread(lambda: self._authorize_with_lock(url, dict(headers), body))

    def invalidate(self) -> None:
        """Make the next request look up the credentials again."""
        self._source = None

    def redact(self, text: str) -> str:
        return redact_values(text, self._secrets.copy(), "[key]")

    def _authorize_with_lock(self, url: str, headers: dict[str, str], body: memoryview) -> dict[str, str]:
        with self._lock:  # so that concurrent requests share one lookup and one token
            try:
                source = self._source or self._load_source()
                self._source = source
                return self._authorize(source, url, headers, body)
            except Exception as error:
                # The library's message is omitted, because it can quote a token or a credential process's output.
                message = f"Cannot get the default credentials ({type(error).__name__}). {self.login_hint}"
                self.invalidate()
                raise Failure(message, "transient" if self._is_transient(error) else "fatal") from error

    def _register_secret(self, secret: str | None) -> None:
        if secret and secret not in self._secrets:
            self._secrets.append(secret)
            register_secret(secret)

    @abstractmethod
    def _load_source(self) -> Any:
        """Return the library's object that supplies and renews the credentials."""

    @abstractmethod
    def _authorize(self, source: Any, url: str, headers: dict[str, str], body: memoryview) -> dict[str, str]: ...

    @abstractmethod
    def _is_transient(self, error: Exception) -> bool: ...
