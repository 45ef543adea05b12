import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import com.fasterxml.jackson.databind.JsonNode;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.pulsar.client.admin.LongRunningProcessStatus;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.PulsarClientException.*;
import org.apache.pulsar.client.impl.PulsarClientImpl;
import org.apache.pulsar.common.policies.data.BacklogQuota;
import org.apache.pulsar.common.schema.KeyValue;
import org.apache.pulsar.common.schema.KeyValueEncodingType;
import org.apache.pulsar.common.util.Murmur3_32Hash;

class MessagingSurvey extends Survey {
    MessagingSurvey(PulsarClient client, PulsarAdmin admin, JsonNode order) {
        super(client, admin, order);
    }

    public static class Order {
        public String item = "tea";
    }

    public static class Clashing {
        public int item;
    }

    public void producerNames(String topic) throws Exception {
        producer(topic).producerName("p").create();
        refused(ProducerBusyException.class, () -> producer(topic).producerName("p").create());
    }

    public void accessModes(String topic) throws Exception {
        var first = producer(topic).accessMode(ProducerAccessMode.Exclusive).create();
        refused(ProducerFencedException.class, () -> producer(topic).accessMode(ProducerAccessMode.Exclusive).create());
        refused(ProducerBusyException.class, () -> producer(topic).create());
        var waiting = producer(topic).accessMode(ProducerAccessMode.WaitForExclusive).sendTimeout(3, SECONDS)
                .createAsync();
        first.send("0");
        same(false, waiting.isDone());
        first.close();
        var second = waiting.get(PATIENCE_S, SECONDS);
        second.send("1");
        producer(topic).accessMode(ProducerAccessMode.ExclusiveWithFencing).create().send("2");
        refused(PulsarClientException.class, () -> second.send("fenced"));
        same(numbers(0, 3), rest(reader(topic).create()));
    }

    public void deduplication(String topic) throws Exception {
        admin.namespaces().setDeduplicationStatus(namespaceOf(topic), true);
        try (var producer = producer(topic).producerName("p").create()) {
            for (int id : new int[] {0, 1, 1, 0, 2}) {
                producer.newMessage().sequenceId(id).value("" + id).send();
            }
        }
        same(2L, producer(topic).producerName("p").create().getLastSequenceId());
        same(numbers(0, 3), rest(reader(topic).create()));
    }

    public void chunksOnShared(String topic) throws Exception {
        var received = ConcurrentHashMap.<String>newKeySet();
        for (int number = 0; number < 2; number++) {
            consumer(topic).subscriptionType(SubscriptionType.Shared).messageListener((consumer, message) -> {
                received.add(message.getValue());
                consumer.acknowledgeAsync(message);
            }).subscribe();
        }
        var producer = producer(topic).enableChunking(true).chunkMaxMessageSize(1000).create();
        var sent = new HashSet<String>();
        for (String number : numbers(0, 6)) {
            sent.add(number.repeat(4500));
            producer.send(number.repeat(4500));
        }
        soon(true, () -> sent.equals(received));
        soon(0L, () -> backlog(topic));
    }

    public void compression(String topic) throws Exception {
        for (var type : CompressionType.values()) {
            producer(topic).enableBatching(true).compressionType(type).create().send(type.name().repeat(2000));
        }
        same(List.of(CompressionType.values()).stream().map(type -> type.name().repeat(2000)).toList(),
                rest(reader(topic).create()));
    }

    public void batchIndexAcks(String topic) throws Exception {
        fill(topic, 200, 100);
        var builder = consumer(topic).subscriptionType(SubscriptionType.Shared)
                .enableBatchIndexAcknowledgment(true).receiverQueueSize(10);
        try (var consumer = builder.subscribe()) {
            for (int number = 0; number < 200; number++) {
                var message = next(consumer);
                if (number % 50 != 0) {
                    consumer.acknowledge(message);
                }
            }
        }
        same(List.of("0", "50", "100", "150"), take(builder.subscribe(), 4));
    }

    public void cumulativeAckInsideABatch(String topic) throws Exception {
        fill(topic, 30, 10);
        var builder = consumer(topic).enableBatchIndexAcknowledgment(true);
        try (var consumer = builder.subscribe()) {
            take(consumer, 14);
            consumer.acknowledgeCumulative(next(consumer));
        }
        same(numbers(15, 30), take(builder.subscribe(), 15));
    }

    public void redeliveryUnderEpochs(String topic) throws Exception {
        fill(topic, 50, 1);
        var consumer = consumer(topic).receiverQueueSize(10).subscribe();
        for (int round = 0; round < 4; round++) {
            same(numbers(0, 50), take(consumer, 50));
            consumer.redeliverUnacknowledgedMessages();
        }
    }

    public void deadLetters(String topic) throws Exception {
        var policy = DeadLetterPolicy.builder().maxRedeliverCount(2).deadLetterTopic(topic + "-dead")
                .initialSubscriptionName("s").build();
        var consumer = consumer(topic).subscriptionType(SubscriptionType.Shared)
                .negativeAckRedeliveryDelay(10, MILLISECONDS).deadLetterPolicy(policy).subscribe();
        fill(topic, 1, 1);
        for (int count = 0; count <= 2; count++) {
            var message = next(consumer);
            same(count, message.getRedeliveryCount());
            consumer.negativeAcknowledge(message);
        }
        same("0", next(consumer(topic + "-dead").subscribe()).getValue());
        soon(0L, () -> backlog(topic));
    }

    public void retryTopic(String topic) throws Exception {
        var consumer = consumer(topic).subscriptionType(SubscriptionType.Shared).enableRetry(true).subscribe();
        fill(topic, 1, 1);
        consumer.reconsumeLater(next(consumer), 100, MILLISECONDS);
        same("1", next(consumer).getProperty("RECONSUMETIMES"));
    }

    public void delayOnlyOnSharedTypes(String topic) throws Exception {
        var shared = consumer(topic).subscriptionType(SubscriptionType.Shared).subscribe();
        var producer = producer(topic).create();
        producer.newMessage().value("late").deliverAfter(3, SECONDS).send();
        producer.send("soon");
        same(List.of("late", "soon"), take(consumer(topic).subscriptionName("e").subscribe(), 2));
        same(List.of("soon", "late"), take(shared, 2));
    }

    public void seeks(String topic) throws Exception {
        var ids = fill(topic, 30, 10);
        var consumer = consumer(topic).startMessageIdInclusive().subscribe();
        take(consumer, 30);
        consumer.seek(ids.get(15));
        same(numbers(15, 30), take(consumer, 15));
        Thread.sleep(5); // So that the next message has a later time.
        producer(topic).create().send("later");
        consumer.seek(next(consumer).getPublishTime());
        same("later", next(consumer).getValue());
        consumer.seek(MessageId.earliest);
        same("0", next(consumer).getValue());
    }

    public void readers(String topic) throws Exception {
        same(false, reader(topic).create().hasMessageAvailable());
        var ids = fill(topic, 30, 10);
        same(numbers(16, 30), rest(reader(topic).startMessageId(ids.get(15)).create()));
        same(numbers(15, 30), rest(reader(topic).startMessageId(ids.get(15)).startMessageIdInclusive().create()));
        same(List.of(), rest(reader(topic).startMessageId(MessageId.latest).create()));
        same(numbers(29, 30), rest(reader(topic).startMessageId(MessageId.latest).startMessageIdInclusive().create()));
        same(numbers(0, 30), rest(client.newReader(Schema.STRING).topic(topic)
                .startMessageFromRollbackDuration(1, java.util.concurrent.TimeUnit.HOURS).create()));
        var seeking = reader(topic).create();
        seeking.seek(0);
        same(numbers(0, 30), rest(seeking));
        seeking.seek(System.currentTimeMillis() + 60_000);
        same(List.of(), rest(seeking));
        same(0, consumer(topic).subscribe().getLastMessageIds().get(0).compareTo(ids.get(29)));
    }

    public void readerOfAKeyRange(String topic) throws Exception {
        var producer = producer(topic).create();
        for (String key : numbers(0, 40)) {
            producer.newMessage().key(key).value(key).send();
        }
        var reader = reader(topic).keyHashRange(Range.of(0, 32767)).create();
        for (String key : numbers(0, 40)) {
            if (slot(key) <= 32767) {
                same(key, reader.readNext(PATIENCE_S, SECONDS).getValue());
            }
        }
    }

    public void stickyRanges(String topic) throws Exception {
        var builder = consumer(topic).subscriptionType(SubscriptionType.Key_Shared);
        var low = builder.clone().keySharedPolicy(sticky(0, 32767)).subscribe();
        var high = builder.clone().keySharedPolicy(sticky(32768, 65535)).subscribe();
        refused(ConsumerAssignException.class, () -> builder.clone().keySharedPolicy(sticky(5, 9)).subscribe());
        var producer = producer(topic).create();
        for (String key : numbers(0, 40)) {
            producer.newMessage().key(key).value(key).send();
            same(key, next(slot(key) <= 32767 ? low : high).getValue());
        }
    }

    public void busySubscriptions(String topic) throws Exception {
        var consumer = consumer(topic).subscribe();
        refused(ConsumerBusyException.class, () -> consumer(topic).subscribe());
        refused(ConsumerBusyException.class, () -> consumer(topic).subscriptionType(SubscriptionType.Shared).subscribe());
        consumer.unsubscribe();
        same(List.of(), admin.topics().getSubscriptions(topic));
    }

    public void failoverTellsWhoIsActive(String topic) throws Exception {
        var active = new ConcurrentHashMap<String, Boolean>();
        var builder = consumer(topic).subscriptionType(SubscriptionType.Failover)
                .consumerEventListener(new ConsumerEventListener() {
                    public void becameActive(Consumer<?> consumer, int partition) {
                        active.put(consumer.getConsumerName(), true);
                    }

                    public void becameInactive(Consumer<?> consumer, int partition) {
                        active.put(consumer.getConsumerName(), false);
                    }
                });
        var first = builder.clone().consumerName("a").subscribe();
        builder.clone().consumerName("b").subscribe();
        soon(Map.of("a", true, "b", false), () -> active);
        first.close();
        soon(true, () -> active.get("b"));
    }

    public void failoverPriorities(String topic) throws Exception {
        admin.topics().createPartitionedTopic(topic, 2);
        var builder = consumer(topic).subscriptionType(SubscriptionType.Failover);
        var spare = builder.clone().consumerName("a").priorityLevel(1).subscribe();
        var preferred = builder.clone().consumerName("b").priorityLevel(0).subscribe();
        fill(topic, 10, 1);
        same(Set.copyOf(numbers(0, 10)), Set.copyOf(take(preferred, 10)));
        preferred.close();
        same(Set.copyOf(numbers(0, 10)), Set.copyOf(take(spare, 10)));
    }

    public void unackedLimit(String topic) throws Exception {
        admin.namespaces().setMaxUnackedMessagesPerConsumer(namespaceOf(topic), 10);
        fill(topic, 100, 1);
        var consumer = consumer(topic).subscriptionType(SubscriptionType.Shared).receiverQueueSize(1).subscribe();
        var held = new ArrayList<Message<String>>();
        while (held.size() < 10) {
            held.add(next(consumer));
        }
        same(null, consumer.receive(1, SECONDS));
        held.forEach(consumer::acknowledgeAsync);
        same("10", next(consumer).getValue());
    }

    public void queueOfZero(String topic) throws Exception {
        fill(topic, 3, 1);
        var consumer = consumer(topic).receiverQueueSize(0).subscribe();
        for (String number : numbers(0, 3)) {
            same(number, consumer.receiveAsync().get(PATIENCE_S, SECONDS).getValue());
        }
    }

    public void patterns(String topic) throws Exception {
        producer(topic + "1").create().send("old");
        var consumer = client.newConsumer(Schema.STRING).topicsPattern(topic + "[0-9]").subscriptionName("s")
                .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
                .patternAutoDiscoveryPeriod(1, SECONDS).subscribe();
        producer(topic + "x").create().send("other");
        producer(topic + "2").create().send("new");
        same(Set.of("old", "new"), Set.copyOf(take(consumer, 2)));
    }

    public void growingPartitions(String topic) throws Exception {
        admin.topics().createPartitionedTopic(topic, 2);
        var consumer = consumer(topic).autoUpdatePartitionsInterval(1, SECONDS).subscribe();
        admin.topics().updatePartitionedTopic(topic, 4);
        fill(topic, 40, 1);
        same(Set.copyOf(numbers(0, 40)), Set.copyOf(take(consumer, 40)));
    }

    public void metadataWithoutCreation(String topic) throws Exception {
        var answer = ((PulsarClientImpl) client).getPartitionedTopicMetadata(topic, false, false);
        same(true, answer.handle((found, error) -> "" + error).get().contains("DoesNotExist"));
        same(List.of(), admin.topics().getList(namespaceOf(topic)));
    }

    public void httpServiceUrl(String topic) throws Exception {
        admin.topics().createPartitionedTopic(topic, 2);
        try (var byHttp = PulsarClient.builder().serviceUrl(httpUrl).build()) {
            byHttp.newProducer(Schema.AVRO(Order.class)).topic(topic).create().send(new Order());
            var consumer = byHttp.newConsumer(Schema.AUTO_CONSUME()).topicsPattern(topic).subscriptionName("s")
                    .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest).subscribe();
            same("tea", next(consumer).getValue().getField("item"));
        }
    }

    public void schemas(String topic) throws Exception {
        var consumer = client.newConsumer(Schema.AUTO_CONSUME()).topic(topic).subscriptionName("s").subscribe();
        client.newProducer(Schema.AVRO(Order.class)).topic(topic).create().send(new Order());
        var message = next(consumer);
        same("tea", message.getValue().getField("item"));
        same(admin.schemas().getSchemaInfoWithVersion(topic).getVersion(),
                ByteBuffer.wrap(message.getSchemaVersion()).getLong());
        refused(IncompatibleSchemaException.class,
                () -> client.newProducer(Schema.AVRO(Clashing.class)).topic(topic).create());
        client.newProducer(Schema.AUTO_PRODUCE_BYTES()).topic(topic).create().send(message.getData());
        same("tea", next(consumer).getValue().getField("item"));
    }

    public void schemaOfEachMessage(String topic) throws Exception {
        var pair = Schema.KeyValue(Schema.INT32, Schema.JSON(Order.class), KeyValueEncodingType.SEPARATED);
        client.newProducer().topic(topic).create().newMessage(pair).value(new KeyValue<>(7, new Order())).send();
        var found = client.newReader(pair).topic(topic).startMessageId(MessageId.earliest).create()
                .readNext(PATIENCE_S, SECONDS).getValue();
        same("7 tea", found.getKey() + " " + found.getValue().item);
    }

    public void compaction(String topic) throws Exception {
        var producer = producer(topic).enableBatching(true).compressionType(CompressionType.LZ4).create();
        for (String number : numbers(0, 30)) {
            producer.newMessage().key("k" + Integer.parseInt(number) % 3).value(number).sendAsync();
        }
        producer.newMessage().key("k2").value(null).send();
        admin.topics().triggerCompaction(topic);
        soon(LongRunningProcessStatus.Status.SUCCESS, () -> admin.topics().compactionStatus(topic).status);
        same(List.of("27", "28"), rest(reader(topic).readCompacted(true).create()));
        var view = client.newTableView(Schema.STRING).topic(topic).create();
        same(Set.of("k0", "k1"), view.keySet());
        producer.newMessage().key("k0").value("new").send();
        soon("new", () -> view.get("k0"));
    }

    public void termination(String topic) throws Exception {
        var ids = fill(topic, 3, 1);
        var consumer = consumer(topic).subscribe();
        same(ids.get(2), admin.topics().terminateTopicAsync(topic).get());
        refused(TopicTerminatedException.class, () -> producer(topic).create());
        for (int number = 0; number < 3; number++) {
            consumer.acknowledge(next(consumer));
        }
        soon(true, consumer::hasReachedEndOfTopic);
    }

    public void nonPersistent(String persistent) throws Exception {
        String topic = "non-" + persistent;
        var producer = producer(topic).create();
        producer.send("unheard");
        var consumer = client.newConsumer(Schema.STRING).topic(topic).subscriptionName("s").subscribe();
        // One that is sent before the consumer's permits arrive is dropped.
        soon("heard", () -> {
            producer.send("heard");
            var message = consumer.receive(500, MILLISECONDS);
            return message == null ? null : message.getValue();
        });
        same(true, admin.topics().getStats(topic).getSubscriptions().containsKey("s"));
    }

    public void nonPersistentSchemaByHttp(String persistent) throws Exception {
        String topic = "non-" + persistent;
        client.newProducer(Schema.AVRO(Order.class)).topic(topic).create();
        try (var byHttp = PulsarClient.builder().serviceUrl(httpUrl).build()) {
            var found = ((PulsarClientImpl) byHttp).getSchema(topic).get();
            same(Schema.AVRO(Order.class).getSchemaInfo().getType(), found.orElseThrow().getType());
        }
    }

    public void backlogQuota(String topic) throws Exception {
        admin.namespaces().setBacklogQuota(namespaceOf(topic), BacklogQuota.builder().limitSize(1000)
                .retentionPolicy(BacklogQuota.RetentionPolicy.producer_exception).build());
        admin.topics().createSubscription(topic, "s", MessageId.earliest);
        producer(topic).create().send("x".repeat(5000));
        try (var hasty = PulsarClient.builder().serviceUrl(brokerUrl).operationTimeout(2, SECONDS).build()) {
            var builder = hasty.newProducer().topic(topic);
            soon(true, () -> builder.createAsync().handle((made, error) -> "" + error).get()
                    .contains("ProducerBlockedQuotaExceededException"));
            admin.topics().skipAllMessages(topic, "s");
            soon(true, () -> builder.createAsync().handle((made, error) -> error == null).get());
        }
    }

    public void transactionsAreRefused(String topic) throws Exception {
        refused(PulsarClientException.class, () -> PulsarClient.builder().serviceUrl(brokerUrl)
                .operationTimeout(5, SECONDS).enableTransaction(true).build());
    }

    static int slot(String key) {
        return Murmur3_32Hash.getInstance().makeHash(key.getBytes()) % 65536;
    }

    static KeySharedPolicy sticky(int first, int last) {
        return KeySharedPolicy.stickyHashRange().ranges(Range.of(first, last));
    }
}
