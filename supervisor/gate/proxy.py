"""An HTTP proxy. Each connection carries one request, so each request is judged."""

import base64
import socket
from urllib.parse import unquote, urlsplit

import h11

from . import hosts, relay
from .hosts import Target
from .keeper import CONNECT_SECONDS, Keeper, RefusedError

HEAD_SECONDS = 120
_OF_THIS_HOP = (b"host", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"connection")


def attend(keeper: Keeper, client: socket.socket) -> None:
    reader = h11.Connection(h11.SERVER)
    client.settimeout(HEAD_SECONDS)
    try:
        if not isinstance(request := _next(reader, client), h11.Request):
            return
        target = _target_of(request)
        keeper.admit(target, client)
        server, upstream = _reach(keeper, target, request.method == b"CONNECT")
    except RefusedError as refusal:
        return _answer(client, "403 Refused by longwatch", str(refusal))
    except (ValueError, h11.ProtocolError) as error:
        return _answer(client, "400 Bad Request", f"longwatch's proxy cannot read this: {error}")
    except OSError as error:
        return _answer(client, "502 Bad Gateway", f"longwatch's proxy cannot connect: {error}")
    with server:
        try:
            if request.method == b"CONNECT":
                _tunnel(reader, client, server, target, upstream)
            else:
                _forward(request, reader, client, server, upstream)
        except h11.ProtocolError:
            return None


def _target_of(request: h11.Request) -> Target:
    text = request.target.decode()
    if request.method == b"CONNECT":
        target = Target.parse(text, 443)
    elif (url := urlsplit(text)).scheme == "http":
        target = Target.parse(url.netloc, 80)
    else:
        raise ValueError("expected CONNECT, or a whole URL that starts with http://")
    if not target.is_plain:
        raise ValueError("that is not the name of a host")
    return target


def _reach(
    keeper: Keeper, target: Target, is_tunnel: bool
) -> tuple[socket.socket, list[tuple[bytes, bytes]] | None]:
    """The connection, and if it is to the user's own proxy, the headers that log in there."""
    proxies = keeper.rules.upstream
    address = proxies.get("https" if is_tunnel else "http")
    if not address or target.is_local or _is_exempt(target, proxies.get("no", "")):
        return keeper.connect(target), None
    url = urlsplit(address)
    port = url.port or (443 if url.scheme == "https" else 80)
    server = socket.create_connection((url.hostname, port), CONNECT_SECONDS)
    if url.scheme == "https":
        import ssl

        server = ssl.create_default_context().wrap_socket(server, server_hostname=url.hostname)
    login = base64.b64encode(unquote(f"{url.username}:{url.password or ''}").encode())
    return server, [(b"Proxy-Authorization", b"Basic " + login)] if url.username else []


def _is_exempt(target: Target, no_proxy: str) -> bool:
    """As curl reads NO_PROXY: a name also stands for all below it."""
    for text in no_proxy.replace(",", " ").split():
        try:
            each = hosts.entry(text.lstrip("*.") or "*")
        except ValueError:
            continue
        each = each._replace(port=each.port or target.port)
        if each.covers(target) or each._replace(host=f"*.{each.host}").covers(target):
            return True
    return False


def _tunnel(
    reader: h11.Connection,
    client: socket.socket,
    server: socket.socket,
    target: Target,
    upstream: list[tuple[bytes, bytes]] | None,
) -> None:
    early = b""
    if upstream is not None:
        authority = str(target._replace(port=0)).removesuffix(":0") + f":{target.port}"
        headers = [(b"Host", authority.encode()), *upstream]
        writer = h11.Connection(h11.CLIENT)
        server.sendall(
            writer.send(h11.Request(method="CONNECT", target=authority, headers=headers))
        )
        writer.send(h11.EndOfMessage())
        # After a refusal the connection would still lead to the proxy, which reaches any host.
        if not isinstance(reply := _next(writer, server), h11.Response) or reply.status_code > 299:
            status = getattr(reply, "status_code", "nothing")
            return _answer(client, "502 Bad Gateway", f"The upstream proxy answered {status}.")
        early = writer.trailing_data[0]
    client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n" + early)
    server.sendall(reader.trailing_data[0])
    return relay.join(client, server)


def _forward(
    request: h11.Request,
    reader: h11.Connection,
    client: socket.socket,
    server: socket.socket,
    upstream: list[tuple[bytes, bytes]] | None,
) -> None:
    url, writer = urlsplit(request.target.decode()), h11.Connection(h11.CLIENT)
    path = (url.path or "/") + (url.query and f"?{url.query}")
    is_chunked = any(name == b"transfer-encoding" for name, _ in request.headers)
    # With two lengths, a proxy upstream might find a second request in the body.
    dropped = (*_OF_THIS_HOP, b"expect", b"upgrade", *[b"content-length"] * is_chunked)
    headers = [pair for pair in request.headers.raw_items() if pair[0].lower() not in dropped]
    headers += [(b"Host", url.netloc.encode()), (b"Connection", b"close"), *(upstream or ())]
    where = path if upstream is None else f"http://{url.netloc}{path}"
    server.sendall(writer.send(h11.Request(method=request.method, target=where, headers=headers)))
    if reader.they_are_waiting_for_100_continue:
        client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
    while isinstance(event := _next(reader, client), h11.Data):
        server.sendall(writer.send(event))
    server.sendall(writer.send(h11.EndOfMessage()))
    server.settimeout(None)
    client.settimeout(None)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    relay.start(_hang_up_with, client.dup(), server)
    try:
        while isinstance(event := _next(writer, server), h11.InformationalResponse):
            pass
        if isinstance(event, h11.Response):
            kept = [p for p in event.headers.raw_items() if p[0].lower() not in _OF_THIS_HOP]
            kept.append((b"Connection", b"close"))
            head = h11.Response(status_code=event.status_code, reason=event.reason, headers=kept)
            client.sendall(reader.send(head))
            while isinstance(event := _next(writer, server), h11.Data):
                client.sendall(reader.send(event))
            client.sendall(reader.send(h11.EndOfMessage()))
    finally:
        client.shutdown(socket.SHUT_RDWR)


def _hang_up_with(client: socket.socket, server: socket.socket) -> None:
    """A model must learn that a turn was stopped, even while it says nothing."""
    with client:
        try:
            while client.recv(relay.BLOCK_BYTES):
                pass
            server.shutdown(socket.SHUT_RDWR)
        except OSError:
            return


def _next(connection: h11.Connection, source: socket.socket) -> object:
    while (event := connection.next_event()) is h11.NEED_DATA:
        connection.receive_data(source.recv(relay.BLOCK_BYTES))
    return event


def _answer(client: socket.socket, status: str, text: str) -> None:
    body = f"{text}\n".encode()
    head = f"Content-Type: text/plain\r\nContent-Length: {len(body)}\r\nConnection: close"
    client.sendall(f"HTTP/1.1 {status}\r\n{head}\r\n\r\n".encode() + body)
