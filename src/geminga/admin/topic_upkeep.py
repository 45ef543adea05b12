"""Pulsar's REST paths that terminate and compact a topic."""

from functools import partial

from aiohttp import web

from geminga.admin.server import TOPIC, reply, topic_of
from geminga.admin.topic_requests import Forwarded, Outcome, TopicRequests, total_removed
from geminga.admin.topic_stats import shown_id
from geminga.errors import UnsupportedError
from geminga.wire.names import TopicName

_MOST_TELLING_FIRST = ("ERROR", "RUNNING", "NOT_RUN", "SUCCESS")


def routes(requests: TopicRequests) -> list[web.RouteDef]:
    async def terminate(_: web.Request, topic: TopicName) -> Outcome:
        served = await requests.served(topic)
        await served.terminate()
        return Outcome(shown_id(await served.ids.last()))

    async def terminate_partitions(request: web.Request) -> web.Response:
        if not (partitions := await requests.partitions(topic := topic_of(request))):
            raise UnsupportedError(f"{topic} is not partitioned: use terminate")
        forwarded = Forwarded("POST", "terminate")
        outcomes = await requests.on_each(partitions, partial(terminate, request), forwarded)
        return reply({str(index): outcome.body for index, outcome in enumerate(outcomes)})

    async def compact(_: web.Request, topic: TopicName) -> Outcome:
        (await requests.served(topic)).compactor.start()
        return Outcome()

    async def status(_: web.Request, topic: TopicName) -> Outcome:
        compactor = (await requests.served(topic)).compactor
        return Outcome({"status": compactor.status, "lastError": compactor.last_error})

    return [
        web.post(f"{TOPIC}/terminate", requests.handler(terminate)),
        web.post(f"{TOPIC}/terminate/partitions", terminate_partitions),
        web.put(f"{TOPIC}/compaction", requests.handler(compact, total_removed)),
        web.get(f"{TOPIC}/compaction", requests.handler(status, _most_telling)),
    ]


def _most_telling(outcomes: list[Outcome]) -> Outcome:
    return min(outcomes, key=lambda outcome: _MOST_TELLING_FIRST.index(outcome.body["status"]))
