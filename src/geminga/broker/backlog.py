"""What policies do about backlogs: the TTL and the quotas. Neither touches a link's backlog."""

import asyncio
import logging
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable

from geminga.broker.subscription import Subscription
from geminga.catalog.records import Policies, Quota, QuotaAction
from geminga.topic.topic import Topic
from geminga.wire import client_protocol_pb2 as pb
from geminga.wire.commands import RefusalError

log = logging.getLogger(__name__)

REPORT_INTERVAL_S = 60.0
EVICTED = "were evicted by a quota"

_REFUSALS = {
    QuotaAction.HOLD: pb.ProducerBlockedQuotaExceededError,
    QuotaAction.EXCEPTION: pb.ProducerBlockedQuotaExceededException,
}


class BacklogKeeper:
    def __init__(self, topic: Topic) -> None:
        self._topic = topic
        self._unreported: Counter[str] = Counter()
        self._report_at = 0.0

    async def enforce(self, policies: Policies, subscriptions: Iterable[Subscription]) -> bool:
        """Returns whether producers must be turned away."""
        limited = policies.ttl_s or policies.size_quota or policies.age_quota
        kept = list(subscriptions) if limited else []
        for subscription in kept:
            await self.shorten(policies, subscription)
        if self._unreported and asyncio.get_running_loop().time() >= self._report_at:
            self.report()
        return await self.refusal(policies, kept) is not None

    async def shorten(self, policies: Policies, subscription: Subscription) -> None:
        """Applies the TTL, and the quotas that evict."""
        size, age, chain = policies.size_quota, policies.age_quota, self._topic.chain
        if policies.ttl_s:
            expired = await subscription.expire(self._ago_ms(policies.ttl_s))
            self._unreported["expired"] += expired
        if age and not _holds(age):
            evicted = await subscription.expire(self._ago_ms(age.limit))
            self._unreported[EVICTED] += evicted
        if size and not _holds(size) and chain.bytes_from(subscription.cursor.mark) > size.limit:
            offsets = range(chain.start, chain.end + 1)
            first = bisect_left(offsets, True, key=lambda at: chain.bytes_from(at) <= size.limit)
            self._unreported[EVICTED] += subscription.drop_below(offsets[first])

    async def refusal(
        self, policies: Policies, subscriptions: Iterable[Subscription]
    ) -> RefusalError | None:
        """For producers, while a quota that holds them is exceeded."""
        if _holds(policies.size_quota) or _holds(policies.age_quota):
            for subscription in sorted(subscriptions, key=lambda each: each.cursor.mark):
                if not await self._excess(policies, subscription):
                    break  # The others have less.
                await self.shorten(policies, subscription)
                if refusal := await self._excess(policies, subscription):
                    return refusal
        return None

    def report(self) -> None:
        for cause, entries in (+self._unreported).items():
            log.info("%s: %d unacknowledged entries %s", self._topic.name, entries, cause)
            self._report_at = asyncio.get_running_loop().time() + REPORT_INTERVAL_S
        self._unreported.clear()

    async def _excess(self, policies: Policies, subscription: Subscription) -> RefusalError | None:
        size, age, chain = policies.size_quota, policies.age_quota, self._topic.chain
        if age and _holds(age) and await subscription.has_older_than(self._ago_ms(age.limit)):
            return self._refuse(subscription, age, "seconds")
        if size and _holds(size) and chain.bytes_from(subscription.cursor.mark) > size.limit:
            return self._refuse(subscription, size, "bytes")
        return None

    def _ago_ms(self, seconds: int) -> int:
        return self._topic.claim.runtime.wall_clock_ms() - seconds * 1000

    def _refuse(self, subscription: Subscription, quota: Quota, unit: str) -> RefusalError:
        return RefusalError(
            _REFUSALS[quota.action],
            f"{self._topic.name} is over its backlog quota of {quota.limit} {unit}: "
            f"consume from subscription {subscription.name}, or raise the quota",
        )


def _holds(quota: Quota | None) -> bool:
    return quota is not None and quota.action is not QuotaAction.EVICT
