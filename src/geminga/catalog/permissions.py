"""Grants: which roles may produce or consume, in a namespace or on one of its topics.

Each grant has a version of its own, so that clusters which change different roles at once agree
afterwards. A revoked grant stays as an empty one, so that a peer's older copy cannot restore it.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec.structs import replace

from geminga.catalog.catalog import Catalog
from geminga.catalog.namespaces import get_namespace
from geminga.catalog.records import Names, Namespace
from geminga.catalog.versions import changed_each
from geminga.errors import InvalidError
from geminga.metadata.store import Transaction
from geminga.security.guard import tenant_of
from geminga.wire.names import NamespaceName, TopicName, check_free_name

# Pulsar's. Only the first two give access to anything here; scripts grant the others too.
ACTIONS = ("produce", "consume", "functions", "sources", "sinks", "packages")
GRANTS_MAX = 1000

Scope = NamespaceName | TopicName


def grant_key(scope: Scope, role: str) -> str:
    return _prefix(scope) + check_free_name("role", role)


def checked_actions(actions: Iterable[str]) -> Names:
    names = {action.strip().lower() for action in actions}
    if unknown := sorted(names - {*ACTIONS}):
        raise InvalidError(f"{unknown[0][:80]!r} is not an action: use produce or consume")
    return tuple(action for action in ACTIONS if action in names)


def grants_on(namespace: Namespace, scope: Scope) -> dict[str, Names]:
    """By role, and without those that a topic has from its namespace."""
    prefix = _prefix(scope)
    return {
        key.removeprefix(prefix): grant.value
        for key, grant in sorted(namespace.grants.items())
        if grant.value and key.startswith(prefix)
    }


def topics_with_grants(name: NamespaceName, namespace: Namespace) -> list[TopicName]:
    granted = {key.partition("\n")[0] for key, grant in namespace.grants.items() if grant.value}
    return [TopicName(name, local) for local in sorted(granted) if local]


def check_count(grants: Mapping[str, Names]) -> None:
    if sum(map(bool, grants.values())) > GRANTS_MAX:
        raise InvalidError(
            f"A namespace and its topics can have {GRANTS_MAX} grants at most: revoke one first"
        )


async def set_grant(catalog: Catalog, scope: Scope, role: str, actions: Iterable[str]) -> None:
    """Replaces what the role had there. With no actions, revokes it."""
    name, change = _namespace_of(scope), {grant_key(scope, role): checked_actions(actions)}

    async def decide(_: Namespace | None, __: Transaction) -> Namespace:
        old = await get_namespace(catalog, name)
        if any(change.values()):
            check_count({key: grant.value for key, grant in old.grants.items()} | change)
        return replace(old, grants=changed_each(old.grants, change, catalog.author()))

    await catalog.namespaces.update(str(name), decide)


class CatalogDirectory:
    """It answers from mirrors, so access is as it was while the metadata store is away."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def admin_roles(self, tenant: str) -> Iterable[str]:
        record = self._catalog.tenant(tenant)
        return record.admin_roles.value if record else ()

    def allowed_clusters(self, tenant: str) -> Collection[str]:
        record = self._catalog.tenant(tenant)
        return record.allowed_clusters.value if record else ()

    def link_sources(self, topic: TopicName) -> Collection[str]:
        policies = self._catalog.topic_policies(topic)
        return policies.link_sources if policies else ()

    def actions(self, scope: Scope, role: str) -> Iterator[str]:
        grants = self._namespace(scope).grants
        for prefix in _prefixes_covering(scope):
            if grant := grants.get(prefix + role):
                yield from grant.value

    def patterns(self, scope: Scope) -> Iterator[str]:
        prefixes = _prefixes_covering(scope)
        for key in self._namespace(scope).grants:
            if "*" in key and key.startswith(prefixes):
                yield key.partition("\n")[2]

    def peers(self) -> dict[str, str]:
        return {
            name: cluster.link_token_digest
            for name, cluster in self._catalog.clusters.values.items()
            if name != self._catalog.cluster_name
        }

    async def refresh(self, target: Scope | str) -> None:
        if not isinstance(target, str):
            await self._catalog.namespaces.refresh(str(_namespace_of(target)))
        await self._catalog.tenants.refresh(tenant_of(target))

    async def refresh_peers(self) -> None:
        await self._catalog.clusters.refresh()

    def _namespace(self, scope: Scope) -> Namespace:
        namespace = self._catalog.namespaces.values.get(str(_namespace_of(scope)))
        return namespace if namespace and namespace.visible else Namespace()


def _namespace_of(scope: Scope) -> NamespaceName:
    return scope.namespace if isinstance(scope, TopicName) else scope


def _prefix(scope: Scope) -> str:
    """No name holds a line break."""
    return f"{scope.local}\n" if isinstance(scope, TopicName) else "\n"


def _prefixes_covering(scope: Scope) -> tuple[str, ...]:
    wider = (scope.parent, scope.namespace) if isinstance(scope, TopicName) else ()
    return tuple(dict.fromkeys(map(_prefix, (scope, *wider))))
