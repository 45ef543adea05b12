"""Policies as Pulsar's REST API spells them: those in force here, and the others."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from geminga.admin.server import HttpError
from geminga.catalog.records import (
    PARTITIONS_MAX,
    UNLIMITED,
    AutoCreation,
    Overridable,
    Quota,
    QuotaAction,
    Retention,
    SchemaStrategy,
)
from geminga.catalog.versions import Versioned
from geminga.errors import InvalidError, UnsupportedError
from geminga.ledger.records import Quorums

SIZE_QUOTA, AGE_QUOTA = "destination_storage", "message_age"
# Pulsar's clients read these into 32 and 64 bits.
INT_MAX, LONG_MAX = (1 << 31) - 1, (1 << 63) - 1

_OLD_STRATEGY_NAMES = {it: it.name.title().replace("_", "") for it in SchemaStrategy} | {
    SchemaStrategy.ALWAYS_INCOMPATIBLE: "AutoUpdateDisabled"
}
_REFUSED_OPERATIONS = {
    "backlogSize": "`topics stats` shows a backlog's size",
    "internal-info": "`topics stats-internal` shows a topic's ledgers and cursors",
    "properties": "namespaces, topics and subscriptions keep none",
    "property": "namespaces, topics and subscriptions keep none",
    "trim": "what retention no longer keeps is deleted unasked",
    "truncate": "use `topics clear-backlog`, and a retention of 0",
}


class RetentionData(Struct):
    minutes: int = field(name="retentionTimeInMinutes")
    megabytes: int = field(name="retentionSizeInMB")


class PersistenceData(Struct, rename="camel"):
    bookkeeper_ensemble: int
    bookkeeper_write_quorum: int
    bookkeeper_ack_quorum: int
    managed_ledger_max_mark_delete_rate: float


class QuotaData(Struct, rename="camel"):
    policy: str
    limit_size: int | None = None
    limit_time: int | None = None
    limit: int | None = None  # What older clients call the size.


class AutoCreationData(Struct, rename="camel"):
    allow_auto_topic_creation: bool
    topic_type: str | None = None
    default_num_partitions: int | None = None


class Policy(NamedTuple):
    path: str
    topic_path: str  # Empty if only a namespace has it.
    key: str  # In the JSON of a whole namespace.
    field: str  # Of the catalog's record.
    parse: Callable[[Any], object]
    show: Callable[[Any], object]
    unset: object = None  # What a namespace answers if it has none.

    def read(self, given: object) -> object:
        try:
            return self.parse(given)
        except msgspec.ValidationError as error:
            raise HttpError(400, f"The {self.path} policy is malformed: {error}") from error

    def shown(self, record: Overridable) -> object:
        """None if it is not set."""
        stored = getattr(record, self.field)
        value = stored.value if isinstance(stored, Versioned) else stored
        return None if value is None else self.show(value)


def _retention(given: object) -> Retention:
    data = msgspec.convert(given, RetentionData)
    return Retention(data.minutes, data.megabytes)


def _quorums(given: object) -> Quorums:
    fields = {"managedLedgerMaxMarkDeleteRate": 0} | msgspec.convert(given, dict[str, Any])
    data = msgspec.convert(fields, PersistenceData)
    if data.managed_ledger_max_mark_delete_rate != 0:
        raise UnsupportedError("A limit on the mark-delete rate is not supported: give -r 0")
    try:
        return Quorums(
            data.bookkeeper_ensemble, data.bookkeeper_write_quorum, data.bookkeeper_ack_quorum
        )
    except InvalidError as error:
        raise HttpError(400, str(error)) from error


def _strategy(given: object) -> SchemaStrategy | None:
    name = msgspec.convert(given, str).strip().upper()
    if name != "UNDEFINED" and name not in SchemaStrategy.__members__:
        choices = ", ".join(SchemaStrategy.__members__)
        raise HttpError(400, f"{name[:80]!r} is not a compatibility strategy: use one of {choices}")
    return SchemaStrategy.__members__.get(name)


def _old_strategy(given: object) -> SchemaStrategy:
    strategies = {name.lower(): strategy for strategy, name in _OLD_STRATEGY_NAMES.items()}
    if (name := msgspec.convert(given, str).strip().lower()) not in strategies:
        raise HttpError(400, f"The strategy is one of {', '.join(_OLD_STRATEGY_NAMES.values())}")
    return strategies[name]


def _amount(what: str, most: int, given: object, least: int = 0) -> int:
    if not least <= (amount := msgspec.convert(given, int)) <= most:
        raise InvalidError(f"Invalid value for {what}: it must be from {least} to {most}")
    return amount


def _quota(kind: str, given: object) -> Quota:
    data = msgspec.convert(given, QuotaData)
    actions = {action.value: action for action in QuotaAction}
    if (action := actions.get(data.policy.strip().lower())) is None:
        raise HttpError(400, f"A backlog quota's policy is one of {', '.join(actions)}")
    if kind == AGE_QUOTA:
        limit, name, most = data.limit_time, "limitTime", INT_MAX
    else:
        limit = data.limit if data.limit_size is None else data.limit_size
        name, most = "limitSize", LONG_MAX
    if limit is None:
        raise HttpError(400, f"A backlog quota of type {kind} needs {name}")
    # Go's library sends 0 for a limit that was not given. Taken at its word, that evicts all.
    return Quota(limit if limit == UNLIMITED else _amount(name, most, limit, 1), action)


def _shown_quota(kind: str, quota: Quota) -> QuotaData:
    size, age_s = (UNLIMITED, quota.limit) if kind == AGE_QUOTA else (quota.limit, UNLIMITED)
    return QuotaData(quota.action.value, size, age_s, size)


def _auto_creation(given: object) -> AutoCreation:
    data = msgspec.convert(given, AutoCreationData)
    if not data.allow_auto_topic_creation:
        return AutoCreation(False)
    kind, count = (data.topic_type or "non-partitioned").lower(), data.default_num_partitions or 0
    if kind == "partitioned":
        return AutoCreation(True, _amount("defaultNumPartitions", PARTITIONS_MAX, count, 1))
    if kind != "non-partitioned" or count:
        raise InvalidError(
            "The topicType is non-partitioned, or else partitioned with defaultNumPartitions"
        )
    return AutoCreation(True)


def _shown_auto_creation(policy: AutoCreation) -> AutoCreationData:
    kind = "partitioned" if policy.partitions else "non-partitioned"
    return AutoCreationData(policy.allowed, kind, policy.partitions or None)


def _number(path: str, topic_path: str, key: str, field: str, most: int = INT_MAX) -> Policy:
    return Policy(path, topic_path, key, field, partial(_amount, path, most), int)


_flag = partial(msgspec.convert, type=bool)

QUOTAS = {
    kind: Policy(
        "backlogQuota",
        "backlogQuota",
        kind,
        field,
        partial(_quota, kind),
        partial(_shown_quota, kind),
    )
    for kind, field in ((SIZE_QUOTA, "size_quota"), (AGE_QUOTA, "age_quota"))
}

SUPPORTED = [
    Policy(
        "retention",
        "retention",
        "retention_policies",
        "retention",
        _retention,
        lambda retention: RetentionData(retention.minutes, retention.megabytes),
    ),
    Policy(
        "persistence",
        "persistence",
        "persistence",
        "quorums",
        _quorums,
        lambda quorums: PersistenceData(quorums.ensemble, quorums.write, quorums.ack, 0.0),
    ),
    Policy(
        "deduplication",
        "deduplicationEnabled",
        "deduplicationEnabled",
        "deduplication",
        _flag,
        bool,
    ),
    Policy(
        "schemaCompatibilityStrategy",
        "schemaCompatibilityStrategy",
        "schema_compatibility_strategy",
        "schema_strategy",
        _strategy,
        lambda strategy: strategy.name,
        "UNDEFINED",
    ),
    _number("messageTTL", "messageTTL", "message_ttl_in_seconds", "ttl_s"),
    _number(
        "maxUnackedMessagesPerConsumer",
        "maxUnackedMessagesOnConsumer",
        "max_unacked_messages_per_consumer",
        "unacked_per_consumer",
    ),
    _number(
        "maxUnackedMessagesPerSubscription",
        "maxUnackedMessagesOnSubscription",
        "max_unacked_messages_per_subscription",
        "unacked_per_subscription",
    ),
    _number(
        "compactionThreshold",
        "compactionThreshold",
        "compaction_threshold",
        "compaction_threshold_bytes",
        LONG_MAX,
    ),
    Policy(
        "autoTopicCreation",
        "",
        "autoTopicCreationOverride",
        "auto_creation",
        _auto_creation,
        _shown_auto_creation,
    ),
    Policy(
        "encryptionRequired", "", "encryption_required", "encryption_required", _flag, bool, False
    ),
]

# The older spelling of the strategy, and the only one that pulsarctl has.
OLD_STRATEGY = Policy(
    "schemaAutoUpdateCompatibilityStrategy",
    "",
    "",
    "schema_strategy",
    _old_strategy,
    _OLD_STRATEGY_NAMES.get,
    "Full",
)

# Each one's path under a namespace, and its key in the JSON of a whole namespace if any.
UNSUPPORTED = {
    "allowedClusters": "allowed_clusters",
    "antiAffinity": "antiAffinityGroup",
    "autoSubscriptionCreation": "autoSubscriptionCreationOverride",
    "deduplicationSnapshotInterval": "deduplicationSnapshotIntervalSeconds",
    "delayedDelivery": "delayed_delivery_policies",
    "dispatchRate": "topicDispatchRate",
    "entryFilters": "entryFilters",
    "inactiveTopicPolicies": "inactive_topic_policies",
    "isAllowAutoUpdateSchema": "",
    "maxConsumersPerSubscription": "max_consumers_per_subscription",
    "maxConsumersPerTopic": "max_consumers_per_topic",
    "maxProducersPerTopic": "max_producers_per_topic",
    "maxSubscriptionsPerTopic": "max_subscriptions_per_topic",
    "maxTopicsPerNamespace": "max_topics_per_namespace",
    "offloadDeletionLagMs": "offload_deletion_lag_ms",
    "offloadPolicies": "offload_policies",
    "offloadThreshold": "offload_threshold",
    "offloadThresholdInSeconds": "offload_threshold_in_seconds",
    "properties": "properties",
    "property": "",
    "publishRate": "publishMaxMessageRate",
    "replicatorDispatchRate": "replicatorDispatchRate",
    "resourcegroup": "resource_group_name",
    "schemaValidationEnforced": "schema_validation_enforced",
    "subscribeRate": "clusterSubscribeRate",
    "subscriptionAuthMode": "subscription_auth_mode",
    "subscriptionDispatchRate": "subscriptionDispatchRate",
    "subscriptionExpirationTime": "subscription_expiration_time_minutes",
    "subscriptionTypesEnabled": "subscription_types_enabled",
}

UNSUPPORTED_ON_TOPICS = (
    "autoSubscriptionCreation",
    "deduplicationSnapshotInterval",
    "delayedDelivery",
    "dispatchRate",
    "entryFilters",
    "inactiveTopicPolicies",
    "maxConsumers",
    "maxConsumersPerSubscription",
    "maxMessageSize",
    "maxProducers",
    "maxSubscriptionsPerTopic",
    "offload",
    "offloadPolicies",
    "publishRate",
    "replicatorDispatchRate",
    "schemaValidationEnforced",
    "shadowTopics",
    "subscribeRate",
    "subscriptionDispatchRate",
    "subscriptionExpirationTime",
    "subscriptionTypesEnabled",
    *_REFUSED_OPERATIONS,
)


def unsupported(policy: str) -> UnsupportedError:
    if policy.startswith("offload"):
        return UnsupportedError("Tiered storage is not supported: messages stay on the bookies")
    if policy == "replicatorDispatchRate":
        return UnsupportedError(
            f"The {policy} policy is not supported: use `geminga geo limit A:B 50MB/s`"
        )
    if instead := _REFUSED_OPERATIONS.get(policy):
        return UnsupportedError(f"Pulsar's {policy} is not supported: {instead}")
    supported = ", ".join(known.path for known in SUPPORTED)
    return UnsupportedError(
        f"The {policy} policy is not supported. These are: replication, backlogQuota, {supported}"
    )


def refuse_properties(given: object) -> None:
    """Admin libraries send an empty map when there are none."""
    if given:
        raise unsupported("properties")


def quota_policy(kind: str) -> Policy:
    if kind not in QUOTAS:
        raise HttpError(400, f"A backlog quota's type is {' or '.join(QUOTAS)}, not {kind[:80]!r}")
    return QUOTAS[kind]


def shown_policies(record: Overridable) -> dict[str, object]:
    """Those that are set, as the JSON of a whole namespace has them."""

    def those_set(some: Iterable[Policy]) -> dict[str, object]:
        shown = {policy.key: policy.shown(record) for policy in some}
        return {key: value for key, value in shown.items() if value is not None}

    quotas = those_set(QUOTAS.values())
    return those_set(SUPPORTED) | ({"backlog_quota_map": quotas} if quotas else {})


def read_policies(body: dict[str, Any]) -> dict[str, object]:
    """The catalog's fields for the JSON of a whole namespace."""
    for key in filter(None, UNSUPPORTED.values()):
        if _asks_for_something(body.get(key)):
            raise unsupported(key)
    if body.get("is_allow_auto_update_schema") is False:
        raise unsupported("is_allow_auto_update_schema")
    values = {
        policy.field: policy.read(given)
        for policy in SUPPORTED
        if (given := body.get(policy.key)) is not None
        and (_asks_for_something(given) or policy.field in ("deduplication", "auto_creation"))
    }
    quotas = body.get("backlog_quota_map") or {}
    if not isinstance(quotas, dict):
        raise HttpError(400, "The backlog_quota_map must map types of quota to quotas")
    for kind, quota in quotas.items():
        values[quota_policy(kind).field] = quota_policy(kind).read(quota)
    return {field: value for field, value in values.items() if value is not None}


def _asks_for_something(value: object) -> bool:
    """Admin libraries send every policy, those left alone as empty maps, zero, -1 or "None"."""
    if isinstance(value, dict):
        return any(inner not in (None, {}, []) for inner in value.values())
    return bool(value) and value not in (-1, "None")
