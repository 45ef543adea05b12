"""One connection to each broker, and the way from a service URL to a topic's owner."""

import asyncio
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from geminga.client.connection import BrokerConnection
from geminga.errors import GemingaError, InvalidError, UnavailableError
from geminga.runtime.network import Address, Network
from geminga.runtime.tasks import Tasks
from geminga.security.credentials import Credentials
from geminga.security.urls import BROKER_SCHEME, BROKER_TLS_SCHEME, is_tls
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.names import TopicName

DEFAULT_PORTS = {BROKER_SCHEME: 6650, BROKER_TLS_SCHEME: 6651}
REDIRECTS_MAX = 20
NEXT_HOST_DELAY_S = 0.25


@lru_cache  # Every lookup asks twice.
def addresses_of(url: str) -> Sequence[Address]:
    url, scheme = url.strip(), BROKER_TLS_SCHEME if is_tls(url) else BROKER_SCHEME
    if not url.lower().startswith(scheme):
        raise InvalidError(f"{url[:200]!r} is not a broker URL: write it as {scheme}HOST:PORT")
    hosts = [host.strip() for host in url[len(scheme) :].rstrip("/").split(",")]
    return [
        Address.parse(host if ":" in host.rpartition("]")[2] else f"{host}:{DEFAULT_PORTS[scheme]}")
        for host in hosts
    ]


class _Way(NamedTuple):
    """A connection is shared only by those who would have opened the very same one."""

    address: Address
    tls: bool
    credentials: Credentials


class BrokerPool:
    def __init__(self, network: Network, credentials: Credentials | None = None) -> None:
        usual = credentials or Credentials()
        self.credentials_for: Callable[[str], Credentials] = lambda _: usual  # By service URL.
        self._network = network
        self._open: dict[_Way, BrokerConnection] = {}
        self._opening: dict[_Way, asyncio.Task[BrokerConnection | GemingaError]] = {}
        self._tasks = Tasks()

    async def close(self) -> None:
        await self._tasks.close()
        for connection in self._open.values():
            connection.close("this process is stopping", flush=True)

    async def connection(
        self, url: str, credentials: Credentials | None = None
    ) -> BrokerConnection:
        """To any one of the URL's hosts. A silent one does not hold up the next."""
        credentials = credentials or self.credentials_for(url)
        ways = [_Way(address, is_tls(url), credentials) for address in addresses_of(url)]
        for way in ways:
            if (known := self._open.get(way)) and known.close_reason is None:
                return known
        attempts: list[asyncio.Task[BrokerConnection | GemingaError]] = []
        while True:
            if ways:
                attempts.append(self._attempt(ways.pop(0)))
            await asyncio.wait(
                attempts,
                timeout=NEXT_HOST_DELAY_S if ways else None,
                return_when=asyncio.FIRST_COMPLETED,
            )
            for attempt in [attempt for attempt in attempts if attempt.done()]:
                attempts.remove(attempt)
                if attempt.cancelled():
                    raise UnavailableError("this process is stopping")
                if isinstance(outcome := attempt.result(), BrokerConnection):
                    return outcome
                if not (attempts or ways):
                    raise outcome

    async def owner(
        self, url: str, topic: TopicName, asker: pb.Asker | None = None
    ) -> BrokerConnection:
        lookup, credentials = pb.Lookup(topic=str(topic), asker=asker), self.credentials_for(url)
        for _ in range(REDIRECTS_MAX):
            asked = await self.connection(url, credentials)
            found = await asked.request(lookup, pb.LookupResponse)
            if is_tls(url) and not is_tls(found.broker_url_tls):
                raise UnavailableError(f"the broker that serves {topic} does not speak TLS")
            url = found.broker_url_tls if is_tls(url) else found.broker_url or found.broker_url_tls
            if found.response == pb.LookupResponse.Connect:
                return await self.connection(url, credentials)
            lookup.authoritative = found.authoritative
        raise UnavailableError(f"the lookup of {topic} was redirected {REDIRECTS_MAX} times")

    async def partitions(self, url: str, topic: TopicName) -> list[TopicName]:
        """The topic itself, if it has none."""
        connection = await self.connection(url)
        found = await connection.request(pb.Partitions(topic=str(topic)), pb.PartitionsResponse)
        return [topic.partition(index) for index in range(found.partitions)] or [topic]

    def _attempt(self, way: _Way) -> asyncio.Task[BrokerConnection | GemingaError]:
        if way not in self._opening:
            self._opening[way] = self._tasks.spawn(self._connect(way))
        return self._opening[way]

    async def _connect(self, way: _Way) -> BrokerConnection | GemingaError:
        self._open = {it: known for it, known in self._open.items() if known.close_reason is None}
        network = self._network.secured(way.credentials.tls) if way.tls else self._network
        connection = None
        try:
            connection = await network.connect(
                way.address, lambda: BrokerConnection(way.credentials)
            )
            await connection.handshake()
            self._open[way] = connection
            return connection
        except GemingaError as error:
            return error
        finally:
            del self._opening[way]
            if connection and way not in self._open:
                connection.close("the handshake failed")
