"""Selection of the HTTP proxy for a URL."""

from urllib.parse import urlsplit

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


def get_proxy_url(url: str) -> str | None:
    """Return the proxy for `url`. aiohttp's `trust_env` would repeat this lookup in a thread for every request."""
    parts = urlsplit(url)
    if parts.hostname in LOOPBACK_HOSTS:
        return None
    import urllib.request

    if urllib.request.proxy_bypass(parts.netloc):
        return None
    proxies = urllib.request.getproxies()
    return proxies.get(parts.scheme) or proxies.get("all")
