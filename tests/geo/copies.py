"""Loses, refills and compares the copies of simulated regions."""

from types import SimpleNamespace

from geminga.catalog.clusters import control_links
from geminga.errors import GemingaError
from geminga.geo.reseed import Reseed
from geminga.geo.tour import Tour
from geminga.geo.verify import Verification
from tests.broker.cluster import TOPIC, start_region


async def rebuild(region, *others, **options):
    """The same name and addresses, with empty disks and an empty metadata store."""
    world, name = region.world, region.name
    for process in [it for it in world.processes.values() if it.name.startswith(f"{name}-")]:
        process.crash()
        del world.processes[process.name]
    del world._servers[name]
    peers = [other.name for other in others]
    rebuilt = await start_region(world, name, brokers=len(region.brokers), peers=peers, **options)
    await rebuilt.until_clusters(*others[0].first.catalog.policies(TOPIC.namespace).clusters)
    return rebuilt


async def outcome_of(region, make):
    """Its last line, or else its failure, is the `verdict`."""
    node, outcome = region.first, SimpleNamespace(lines=[], progress=[], ok=True)

    async def run():
        try:
            async for line in make(Tour(node.broker, node.geo.peers, TOPIC.namespace)).run():
                (outcome.progress if line.startswith("Progress") else outcome.lines).append(line)
            outcome.verdict = outcome.lines.pop()
        except GemingaError as error:
            outcome.ok, outcome.verdict = False, str(error)

    await node.process.run(run())
    return outcome


def verify(region):
    return outcome_of(region, Verification)


def reseed(source, target, typed_in=None):
    run = source.world.random.getrandbits(63)
    return outcome_of(typed_in or target, lambda tour: Reseed(tour, source.name, target.name, run))


def pause(source, target, paused=True):
    return source.first.process.run(control_links(source.first.catalog, target.name, paused=paused))


async def until_sent(*regions):
    def backlog():
        nodes = (node for it in regions for node in it.brokers.values() if node.process.alive)
        return sum(it.topic.link_backlog for n in nodes for it in n.broker.topics.open.values())

    await regions[0].world.until(lambda: not backlog())


async def shape(regions, change, *arguments):
    node = regions[0].first
    await node.process.run(change(node.catalog, TOPIC.namespace, *arguments))
    for region in regions:
        await region.until_clusters(*sorted(it.name for it in regions))
