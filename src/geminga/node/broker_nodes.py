"""Wires a broker's process, and standalone: a broker and a bookie joined in memory."""

import resource
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from msgspec import structs

from geminga.admin import (
    brokers,
    clusters,
    console,
    geo_copies,
    geo_promotion,
    namespaces,
    permissions,
    racks,
    tenants,
    topics,
    unsupported,
)
from geminga.admin import geo as geo_api
from geminga.admin.health import Reading
from geminga.admin.inheritance import Inheritance
from geminga.admin.status import routes as status
from geminga.admin.topic_metrics import topic_readings
from geminga.broker.broker import Broker
from geminga.broker.config import BrokerConfig
from geminga.broker.gate import Gate
from geminga.catalog.bootstrap import bootstrap
from geminga.catalog.catalog import Catalog
from geminga.catalog.records import Cluster, Defaults, Retention
from geminga.geo.replication import GeoReplication
from geminga.ledger.client import LedgerClient
from geminga.ledger.records import Quorums
from geminga.metadata.connect import open_store
from geminga.metadata.identity import initialise
from geminga.node import readings
from geminga.node import setting_table as table
from geminga.node.addresses import Place, http_place, require_ports, service_place, with_tls_port
from geminga.node.cuts import CuttableNetwork
from geminga.node.folders import STORE_FILE, hold_folder
from geminga.node.member import Member, join
from geminga.node.process import Parts
from geminga.node.protection import load_protection
from geminga.node.quorums import default_quorums
from geminga.node.security_table import HTTPS_PORT, TLS_PORT
from geminga.node.setting import Part
from geminga.node.settings import Settings
from geminga.node.storage_nodes import start_bookie, start_repair
from geminga.repair.storage import Storage
from geminga.runtime.in_process import InProcessNetwork
from geminga.runtime.network import Address

FILES_RESERVED = 512
STANDALONE = "standalone"
# Its name does not depend on any port, so a standalone may be started again on others.
STANDALONE_BOOKIE = Address("in-process", 3181)


class _Places(NamedTuple):
    service: Place
    http: Place
    plain_service: Place | None  # Beside one with TLS.
    plain_http: Place | None

    def urls(self) -> Cluster:
        return Cluster(
            self.service.broker_url,
            self.http.http_url,
            other_broker_url=self.plain_service.broker_url if self.plain_service else "",
            other_http_url=self.plain_http.http_url if self.plain_http else "",
        )


async def broker(settings: Settings, parts: Parts) -> str:
    places = _places(settings)
    quorums = default_quorums(settings)
    member = await join(settings, parts)
    urls = await _start_broker(member, await member.start_ledgers(), places, quorums)
    return f"Broker of cluster {member.cluster.name} is ready: {urls}"


async def standalone(settings: Settings, parts: Parts) -> str:
    places, protection = _places(settings), load_protection(settings)
    folder = settings.value(table.DATA_DIR)
    runtime = protection.runtime
    runtime = replace(runtime, network=InProcessNetwork(STANDALONE_BOOKIE.host, runtime.network))
    parts.closers.enter_context(hold_folder(folder, STANDALONE))
    store = await open_store(f"sqlite://{folder / STORE_FILE}")
    parts.closers.push_async_callback(store.close)
    cluster = await initialise(store, settings.get(table.CLUSTER) or STANDALONE, runtime.random)
    await bootstrap(store, cluster.name, "", "", {cluster.name: places.urls()})
    member = Member(settings, parts, runtime, store, cluster, protection)
    await start_bookie(member, folder / "bookie", Place(STANDALONE_BOOKIE, STANDALONE_BOOKIE))
    ledgers = await member.start_ledgers()
    await start_repair(member, ledgers, str(STANDALONE_BOOKIE))
    urls = await _start_broker(member, ledgers, places, Quorums(1, 1, 1))
    return f"Geminga is ready: {urls}, data in {folder}"


def _places(settings: Settings) -> _Places:
    port, http_port = table.BROKER_PORT, table.BROKER_HTTP_PORT
    service, plain = with_tls_port(settings, service_place(settings, port), port, TLS_PORT)
    http, plain_http = with_tls_port(
        settings, http_place(settings, http_port), http_port, HTTPS_PORT
    )
    require_ports(service, http)
    require_ports(plain, plain_http)
    return _Places(service, http, plain, plain_http)


def _defaults(settings: Settings) -> Defaults:
    # Pulsar's own file says 0 for both, which would drop messages that nobody has read.
    usual = Retention()
    minutes = int(settings.value(table.RETENTION_MINUTES)) or usual.minutes
    megabytes = int(settings.value(table.RETENTION_MEGABYTES)) or usual.megabytes
    return Defaults(Retention(minutes, megabytes), settings.value(table.DEDUPLICATION))


async def _start_broker(
    member: Member, ledgers: LedgerClient, places: _Places, quorums: Quorums
) -> str:
    runtime, store, name = member.runtime, member.store, member.cluster.name
    if folder := member.settings.get(table.CUTS):
        runtime = replace(runtime, network=CuttableNetwork(folder, runtime.network))
    place, urls, protection = places.service, places.urls(), member.protection
    catalog = await member.parts.start(Catalog(runtime, store, name, _defaults(member.settings)))
    if not ((known := catalog.cluster(name)) and known.broker_url):
        own = structs.replace(urls, http_url=(known and known.http_url) or urls.http_url)
        await bootstrap(store, name, "", "", {name: own})
    fields = member.settings.fields(Part.BROKER)
    config = BrokerConfig(
        place.bind,
        place.advertise,
        urls.http_url,
        quorums,
        tls=protection.tls,
        plain_url=urls.other_broker_url,
        plain_http_url=urls.other_http_url,
        **fields,
    )
    # Clients must not take the last files from the bookie and the metadata store.
    files = max(resource.getrlimit(resource.RLIMIT_NOFILE)[0] - FILES_RESERVED, FILES_RESERVED)
    config = replace(config, connections_max=min(config.connections_max, files))
    server = Broker(runtime, store, ledgers, catalog, config)
    geo = GeoReplication(runtime, server, catalog)
    plain_bind = places.plain_service.bind if places.plain_service else None
    gate = Gate(runtime, server, protection.guard, protection.outbound, plain_bind)
    member.twin_of = gate.twin_of
    await member.parts.start(server)
    await member.parts.start(gate)
    await member.parts.start(geo)
    await member.parts.start(Inheritance(server))
    member.parts.hand_overs.append(server.hand_over)
    storage = Storage(runtime, store, ledgers)
    member.gauges += [
        partial(_readings, server),
        partial(topic_readings, server, int(member.settings.value(table.METRICS_TOPICS))),
        partial(readings.of_cluster, storage),
    ]
    member.routes += status.routes(server, geo.config_sync, storage) + console.routes()
    member.routes += geo_api.routes(server, geo.config_sync) + geo_promotion.routes(catalog, geo)
    member.routes += geo_copies.routes(server, geo.peers, runtime.random)
    for group in (permissions, clusters, tenants, namespaces):
        member.routes += group.routes(catalog, geo.config_sync)
    member.routes += [*topics.routes(server, geo.config_sync), *brokers.routes(server)]
    member.routes += [*racks.routes(store, ledgers), *unsupported.routes()]
    await member.start_http(places.http, places.plain_http)
    listed = (urls.broker_url, urls.other_broker_url, urls.http_url, urls.other_http_url)
    return ", ".join(filter(None, listed))


async def _readings(server: Broker) -> list[Reading]:
    return [
        Reading("geminga_broker_topics", "Topics in memory.", len(server.topics.open)),
        Reading("geminga_broker_connections", "Open connections.", len(server.hub.connections)),
    ]
