"""What every node tells its supervisor and Prometheus: /healthz, /readyz and /metrics."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from aiohttp import web

Labels = tuple[tuple[str, str], ...]


class Reading(NamedTuple):
    name: str  # A counter's ends in _total.
    summary: str
    value: float
    labels: Labels = ()


Gauges = Callable[[], Awaitable[list[Reading]]]


def routes(
    cluster: str, obstacle: Callable[[], str | None], gauges: Sequence[Gauges]
) -> list[web.RouteDef]:
    """`obstacle` says why the node is not ready, if it is not."""

    async def alive(_: web.Request) -> web.Response:
        # An outage elsewhere must not make a supervisor restart this process.
        return web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        reason = obstacle()
        return web.Response(status=503 if reason else 200, text=f"{reason or 'ok'}\n")

    async def in_rotation(_: web.Request) -> web.Response:
        reason = obstacle()
        return web.Response(status=503 if reason else 200, text=reason or "OK")

    async def metrics(_: web.Request) -> web.Response:
        from geminga.admin.exposition import CONTENT_TYPE, render  # Loaded at the first scrape.

        own = Reading("geminga_ready", "1 while /readyz answers 200.", not obstacle())
        readings = [
            each for some in await asyncio.gather(*(it() for it in gauges)) for each in some
        ]
        body = await asyncio.to_thread(render, cluster, [own, *readings])  # Clients go first.
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    return [
        web.get("/healthz", alive),
        web.get("/readyz", ready),
        web.get("/status.html", in_rotation),  # Pulsar's, for load balancers.
        web.get("/metrics", metrics),
        web.get("/metrics/", metrics),  # Pulsar's own path, which scrape configs name.
    ]
