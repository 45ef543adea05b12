"""What every client must be able to do: two walkthroughs, and each type of subscription."""

from typing import Any

from geminga.demo.nodes import Node
from geminga.demo.sandbox import Cluster, Sandbox
from geminga.demo.waiting import check, wait_until
from geminga.demo.witness import account, numbered
from interop import rest
from interop.driver import Driver, refusal_of, until_received

REGIONS = ["us-west", "us-east", "us-central"]
ROUND_MESSAGES = 200
KEYS = 20
CONSUMERS = {"Exclusive": 1, "Failover": 2, "Shared": 2, "Key_Shared": 2}


class Desk:
    """Admin calls: through the client's own admin library, or else plain HTTP."""

    def __init__(self, driver: Driver, cluster: Cluster) -> None:
        self._driver, self._cluster = driver, cluster

    def __call__(self, verb: str, name: str, **details: Any) -> Any:
        if self._driver.full:
            return self._driver.order(verb, name, url=self._cluster.http_url, **details)
        clusters = details.get("clusters")
        tenant = {"allowedClusters": clusters, "adminRoles": details.get("roles")}
        method, path, body, pick = {
            "create_tenant": ("PUT", f"tenants/{name}", tenant, None),
            "update_tenant": ("POST", f"tenants/{name}", tenant, None),
            "admin_roles": ("GET", f"tenants/{name}", None, "adminRoles"),
            "create_namespace": ("PUT", f"namespaces/{name}", None, None),
            "set_clusters": ("POST", f"namespaces/{name}/replication", clusters, None),
            "get_clusters": ("GET", f"namespaces/{name}/replication", None, None),
            "link_backlogs": ("GET", f"persistent/{name}/stats", None, "replication"),
        }[verb]
        found = rest.admin(self._cluster, method, path, body)
        if verb == "link_backlogs":
            return {target: link["replicationBacklog"] for target, link in found[pick].items()}
        return found[pick] if pick else found


def full_mesh(sandbox: Sandbox, driver: Driver) -> None:
    """walkthrough 1, full mesh"""
    up = sandbox.up(",".join(REGIONS), bookies=1)
    west, east, central = regions = [up[name] for name in REGIONS]
    desk, roles = Desk(driver, west), ["test-admin-role"]
    namespace, topic = "customers/orders", "customers/orders/placed"
    desk("create_tenant", "customers", clusters=REGIONS[:2], roles=roles)
    desk("create_namespace", namespace)
    refusal = refusal_of(lambda: desk("set_clusters", namespace, clusters=REGIONS))
    check("403" in refusal and "tenants update" in refusal, f"an odd refusal: {refusal}")
    check(desk("get_clusters", namespace) == [west.name], "a refused call changed the clusters")
    desk("update_tenant", "customers", clusters=REGIONS, roles=roles)
    desk("set_clusters", namespace, clusters=REGIONS)
    check(Desk(driver, east)("admin_roles", "customers") == roles, "the tenant lost its role")

    producers = {region.name: driver.producer(region.broker_url, topic) for region in regions}
    readers = {region.name: driver.reader(region.broker_url, topic) for region in regions}
    sent: list[str] = []

    def send_round(names: list[str]) -> None:
        first = len(sent)
        for name in names:
            sent.extend(texts := numbered(name, ROUND_MESSAGES, first))
            producers[name].send(texts)
        for name in names:
            producers[name].flush()

    send_round(REGIONS)
    central.kill()
    send_round([west.name, east.name])
    central.start()
    send_round(REGIONS)
    for name, reader in readers.items():
        until_received([reader], sent, f"the reader in {name}")
        account(reader.received(), sent, name)


def active_standby(sandbox: Sandbox, driver: Driver) -> None:
    """walkthrough 2, active-standby"""
    up = sandbox.up("us-east,us-west", bookies=1)
    east, west = up["us-east"], up["us-west"]
    desk, both, topic = Desk(driver, east), [east.name, west.name], "shop/orders/placed"
    desk("create_tenant", "shop", clusters=both, roles=[])
    desk("create_namespace", "shop/orders")
    desk("set_clusters", "shop/orders", clusters=both)
    shared = driver.publish(east.broker_url, topic, numbered("before", ROUND_MESSAGES))
    account(driver.read(west.broker_url, topic, shared), shared, west.name)

    east.kill()
    url = west.broker_url
    shared += driver.publish(url, topic, numbered("after", ROUND_MESSAGES))
    local = driver.publish(url, topic, numbered("named", 50), clusters=[west.name])
    local += driver.publish(url, topic, numbered("unsent", 50), local=True)
    wait_until(
        lambda: Desk(driver, west)("link_backlogs", topic) == {east.name: ROUND_MESSAGES},
        "a backlog without the messages that stay",
    )
    shared += driver.publish(url, topic, numbered("last", 10), clusters=both)
    east.start()
    account(driver.read(east.broker_url, topic, shared), shared, east.name)
    account(driver.read(url, topic, shared), shared + local, west.name)


def subscription_types(sandbox: Sandbox, driver: Driver) -> None:
    """every subscription type, through a kill and a stop"""
    cluster = sandbox.standalone()
    [broker], url = cluster.brokers, cluster.broker_url
    topics = {"plain": False, "batched": True}
    groups = {
        (topic, kind): [
            driver.consumer(url, topic, kind, kind, cumulative=kind == "Exclusive")
            for _ in range(size)
        ]
        for topic in topics
        for kind, size in CONSUMERS.items()
    }
    producers = [driver.producer(url, topic, batching) for topic, batching in topics.items()]
    sent: list[str] = []

    def send_round() -> None:
        # A text's sender is its key, so `account` checks the order within each key.
        texts = [f"key{n % KEYS}#{n}" for n in range(len(sent), len(sent) + ROUND_MESSAGES)]
        sent.extend(texts)
        for producer in producers:
            producer.send(texts, key=_key)

    def until_all_received() -> None:
        for producer in producers:
            producer.flush()
        for (topic, kind), group in groups.items():
            until_received(group, sent, f"{kind} on {topic}")

    send_round()
    until_all_received()
    for (topic, kind), group in groups.items():
        _check_sharing(kind, [each.received() for each in group], sent, f"{kind} on {topic}")

    for end in (Node.kill, Node.stop):
        send_round()
        end(broker)
        send_round()
        broker.start()
        send_round()
        until_all_received()

    for topic in topics:
        account(driver.read(url, topic, sent), sent, topic)
        entries = rest.admin(cluster, "GET", f"persistent/public/default/{topic}/internalStats")
        batched = entries["numberOfEntries"] < len(sent)
        check(batched == topics[topic], f"the client's batching on {topic} is not as asked")
        # Acks that a kill cut off bring messages again, but never early.
        firsts = list(dict.fromkeys(groups[topic, "Exclusive"][0].received()))
        account(firsts, sent, f"Exclusive on {topic}")
        wait_until(lambda topic=topic: not _backlog(cluster, topic), f"all acks on {topic}")
        active, heir = sorted(
            groups[topic, "Failover"], key=lambda it: sent[-1] not in it.received()
        )
        active.close()
        last = driver.publish(url, topic, numbered("last", 10))
        until_received([heir], last, f"the heir of Failover on {topic}")


def _check_sharing(kind: str, shares: list[list[str]], sent: list[str], who: str) -> None:
    together = [text for share in shares for text in share]
    busy = sum(map(bool, shares))
    check(busy == (1 if kind in ("Exclusive", "Failover") else 2), f"{who}: {busy} got messages")
    if kind == "Shared":
        account(sorted(together), sorted(sent), who)
    else:
        account(together, sent, who)
    if kind == "Key_Shared":
        one, other = ({*map(_key, share)} for share in shares)
        check(not one & other, f"{who}: both consumers got keys {one & other}")


def _backlog(cluster: Cluster, topic: str) -> int:
    stats = rest.admin(cluster, "GET", f"persistent/public/default/{topic}/stats")
    return sum(stats["subscriptions"][kind]["msgBacklog"] for kind in CONSUMERS)


def _key(text: str) -> str:
    return text.partition("#")[0]
