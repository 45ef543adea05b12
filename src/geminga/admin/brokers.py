"""Pulsar's REST paths about brokers, and Geminga's own for draining one."""

import asyncio

from aiohttp import web

from geminga import __version__
from geminga.admin.bookkeeper_moves import DRAIN_S_MAX
from geminga.admin.server import ADMIN, HttpError, no_content, number_in, reply
from geminga.broker.broker import Broker
from geminga.errors import InvalidError, NotFoundError, UnavailableError, UnsupportedError

DRAIN_TIMEOUT_S = 45.0
DRAIN_POLL_S = 0.05


def routes(broker: Broker) -> list[web.RouteDef]:
    ownership = broker.ownership

    async def health(_: web.Request) -> web.Response:
        if not broker.ready:
            raise UnavailableError("The broker is not taking topics")
        await ownership.brokers.refresh(ownership.me.address)
        return web.Response(text="ok")

    async def addresses(request: web.Request) -> web.Response:
        cluster = request.match_info.get("cluster", broker.catalog.cluster_name)
        if cluster != broker.catalog.cluster_name:
            raise NotFoundError(
                f"This is cluster {broker.catalog.cluster_name}: ask {cluster[:255]!r} itself"
            )
        await ownership.brokers.refresh()
        return reply(sorted(ownership.brokers.values))

    async def configuration(_: web.Request) -> web.Response:
        config = broker.config
        values = {
            "clusterName": broker.catalog.cluster_name,
            "maxMessageSize": config.message_bytes_max,
            "allowAutoTopicCreation": str(config.auto_create_topics).lower(),
            "managedLedgerDefaultEnsembleSize": config.quorums.ensemble,
            "managedLedgerDefaultWriteQuorum": config.quorums.write,
            "managedLedgerDefaultAckQuorum": config.quorums.ack,
        }
        return reply({key: str(value) for key, value in values.items()})

    async def leader(_: web.Request) -> web.Response:
        """No broker leads. Tools that ask for one need only that all brokers name the same."""
        await ownership.brokers.refresh()
        running = ownership.brokers.values.values()
        oldest = min(running, key=lambda it: (it.since_ms, it.address), default=ownership.me)
        return reply({"serviceUrl": oldest.http_url, "brokerId": oldest.address})

    async def version(_: web.Request) -> web.Response:
        return web.Response(text=__version__)

    async def dynamic_settings(request: web.Request) -> web.Response:
        return reply({} if request.path.endswith("/values") else [])

    async def change_setting(_: web.Request) -> web.Response:
        raise UnsupportedError("Settings cannot change while a broker runs: restart it with them")

    async def drain(request: web.Request) -> web.Response:
        """Zero seconds ends a drain. Otherwise it answers once the broker has no topic left."""
        address, seconds = request.query.get("broker", ""), number_in(request, "seconds")
        if not address or seconds > DRAIN_S_MAX:
            raise HttpError(400, f"Give broker=HOST:PORT, and {DRAIN_S_MAX} seconds at most")
        await ownership.brokers.refresh()
        if seconds and list(ownership.brokers.values) == [address]:
            raise InvalidError(f"{address} is the only broker: start another to take its topics")
        await ownership.drain(address, seconds)
        deadline = asyncio.get_running_loop().time() + DRAIN_TIMEOUT_S
        while seconds and (left := ownership.topic_count(address)):
            if asyncio.get_running_loop().time() > deadline:
                raise UnavailableError(f"{address} is draining, and still has {left} topics")
            await asyncio.sleep(DRAIN_POLL_S)
        return no_content()

    return [
        web.get(f"{ADMIN}/brokers/health", health),
        web.get(f"{ADMIN}/brokers/ready", health),
        web.get(f"{ADMIN}/brokers/configuration/runtime", configuration),
        web.get(f"{ADMIN}/brokers/configuration", dynamic_settings),
        web.get(f"{ADMIN}/brokers/configuration/values", dynamic_settings),
        web.post(f"{ADMIN}/brokers/configuration/{{name}}/{{value}}", change_setting),
        web.delete(f"{ADMIN}/brokers/configuration/{{name}}", change_setting),
        web.get(f"{ADMIN}/brokers/leaderBroker", leader),
        web.get(f"{ADMIN}/brokers/version", version),
        web.post(f"{ADMIN}/brokers/drain", drain),
        web.get(f"{ADMIN}/brokers", addresses),
        web.get(f"{ADMIN}/brokers/{{cluster}}", addresses),
    ]
