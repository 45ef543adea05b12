"""What each HTTP route takes. One that is not listed takes a superuser.

A route is known by its pattern, never by the path asked for, so no name of a tenant, topic or
subscription can make one route pass for another.
"""

import re
from functools import lru_cache

from geminga.security.guard import Right

ROUTES_CACHED_MAX = 1024
_NAMED_PARTS = ("domain", "tenant", "namespace", "topic", "policy")

_NAMESPACE = "/admin/v2/namespaces/TENANT/NAMESPACE"
_TOPIC = "/admin/v2/DOMAIN/TENANT/NAMESPACE/TOPIC"
_SCHEMA = "/admin/v2/(schemas|DOMAIN)/TENANT/NAMESPACE/TOPIC"
_POLICY = (
    "(replication|retention|persistence|deduplication|deduplicationEnabled|messageTTL|backlogQuota"
    "|backlogQuotaMap|schema(AutoUpdate)?CompatibilityStrategy|autoTopicCreation|encryptionRequired"
    "|compactionThreshold|maxUnackedMessages(Per|On)(Consumer|Subscription)|permissions(/_)?)"
)
_CURSOR_MOVE = "(resetcursor|resetcursor/_|skip/_|skip_all|expireMessages|expireMessages/_)"

# `_` is any other variable part. None is for routes that are open to all, and show no data.
_RULES: dict[Right | None, list[str]] = {
    None: [
        "GET /(healthz|readyz|heartbeat|status[.]html)",
        "GET /(console/_)?",
        "GET /geo/active/TENANT/NAMESPACE",
    ],
    Right.READ_METRICS: ["GET /metrics/?"],
    Right.LOOKUP: [
        "GET /lookup/v2/topic/DOMAIN/TENANT/NAMESPACE/TOPIC(/bundle)?",
        f"GET {_TOPIC}/(partitions|(partitioned-)?(stats|internalStats))",
        f"GET {_SCHEMA}/(schema|schema/_|schemas)",
        f"POST {_SCHEMA}/(compatibility|version)",
    ],
    Right.PRODUCE: [f"POST {_SCHEMA}/schema"],
    Right.CONSUME: [
        "GET /admin/v2/DOMAIN/TENANT/NAMESPACE(/partitioned)?",
        f"GET {_NAMESPACE}/topics",
        f"GET {_TOPIC}/(subscriptions|lastMessageId|ledger/_/entry/_|messageid/_|examinemessage)",
        f"GET {_TOPIC}/subscription/_/position/_",
        f"(PUT|DELETE) {_TOPIC}/subscription/_",
        f"POST {_TOPIC}/subscription/_/{_CURSOR_MOVE}",
        f"(GET|POST) {_TOPIC}/subscription/_/replicatedSubscriptionStatus",
    ],
    Right.ADMINISTER: [
        "GET /admin/v2/namespaces/TENANT",
        f"(GET|PUT|POST|DELETE) ({_NAMESPACE}|{_TOPIC})(/{_POLICY})?",
        f"(PUT|POST|DELETE) {_TOPIC}/(partitions|unload|terminate|terminate/partitions)",
        f"(GET|PUT|POST|DELETE) ({_NAMESPACE}|{_TOPIC})/POLICY_",  # Each is refused by name.
        f"GET {_NAMESPACE}/bundles",
        f"POST {_NAMESPACE}(/_)?/(clearBacklog|clearBacklog/_|unsubscribe/_)",
        f"POST {_TOPIC}/createMissedPartitions",
        f"(GET|PUT) {_TOPIC}/(compaction|durable-subscriptions)",
        f"DELETE {_TOPIC}/policies",
        f"POST {_TOPIC}/all_subscription/expireMessages/_",
        f"DELETE {_SCHEMA}/schema",
    ],
}


@lru_cache(ROUTES_CACHED_MAX)
def right_for(method: str, pattern: str) -> Right | None:
    shape = re.sub(
        r"\{(\w+)\}", lambda it: it[1].upper() if it[1] in _NAMED_PARTS else "_", pattern
    )
    route = f"{'GET' if method == 'HEAD' else method} {shape}"
    matching = (right for right, rules in _RULES.items() if re.fullmatch("|".join(rules), route))
    return next(matching, Right.SUPERUSER)
