"""The hosts that the service may call. The grammar is narrow, so that no parser can find another host."""

import re
from collections.abc import Iterator

DEFAULT_PORTS = {"https": 443, "http": 80}
URL = re.compile(
    r"(?P<scheme>https?)://(?P<host>[a-z0-9_][a-z0-9_.-]*|\[[0-9a-f:]+\])(:(?P<port>[0-9]{1,5}))?"
    r"(?P<rest>[/?][!-~]*)?",
    re.ASCII | re.IGNORECASE,
)


def origin_of(url: str) -> str | None:
    """Its scheme, host and port in one spelling, or None if it is no plain URL."""
    if not (parts := URL.fullmatch(url)):
        return None
    scheme, host = parts["scheme"].lower(), parts["host"].lower()
    port = int(parts["port"] or DEFAULT_PORTS[scheme])
    if not 0 < port < 2**16:
        return None
    return f"{scheme}://{host}" if port == DEFAULT_PORTS[scheme] else f"{scheme}://{host}:{port}"


def listed_origins(hosts: str) -> Iterator[str]:
    """Of a setting that lists hosts. One without a scheme is reached over HTTPS."""
    for host in filter(None, map(str.strip, hosts.split(","))):
        url = (host if "://" in host else f"https://{host}").removesuffix("/")
        parts, origin = URL.fullmatch(url), origin_of(url)
        if not (parts and origin) or parts["rest"]:
            raise ValueError(f"{host!r} must be HOST, HOST:PORT or http://HOST:PORT, with no path or `*`")
        yield origin
