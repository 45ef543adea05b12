import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.schema.GenericRecord;
import org.apache.pulsar.client.api.schema.GenericSchema;
import org.apache.pulsar.client.impl.auth.AuthenticationDisabled;
import org.apache.pulsar.client.impl.auth.AuthenticationToken;
import org.apache.pulsar.client.impl.schema.SchemaInfoImpl;
import org.apache.pulsar.common.schema.SchemaType;

/** Pulsar's Java client, old or new, under the orders that ../driver.py describes. */
public class Driver {
    static final int POLL_MS = 200;
    static final ObjectMapper JSON = new ObjectMapper();

    final Map<String, PulsarClient> clients = new HashMap<>();
    final Map<String, AutoCloseable> handles = new HashMap<>();
    String ca;
    Authentication authentication = new AuthenticationDisabled();

    public static void main(String[] arguments) throws Exception {
        new Driver().serve();
    }

    void serve() throws Exception {
        var orders = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = orders.readLine()) != null; ) {
            Map<String, Object> answer;
            try {
                answer = Collections.singletonMap("result", obey(JSON.readTree(line)));
            } catch (Exception error) {
                error.printStackTrace();
                answer = Map.of("error", error.toString());
            }
            System.out.println(JSON.writeValueAsString(answer));
        }
        System.exit(0);
    }

    static List<String> strings(JsonNode array) {
        var found = new ArrayList<String>();
        array.forEach(each -> found.add(each.asText()));
        return found;
    }

    Object obey(JsonNode order) throws Exception {
        String name = order.get("name").asText();
        switch (order.get("do").asText()) {
            case "producer" -> handles.put(name, new Sender(client(order.get("url").asText()), order));
            case "consumer" -> handles.put(name, consumer(order));
            case "reader" -> handles.put(name, reader(order));
            case "send" -> ((Sender) handles.get(name)).send(order);
            case "flush" -> ((Sender) handles.get(name)).flush();
            case "close" -> handles.get(name).close();
            case "log_in" -> logIn(order);
            case "received" -> {
                return List.copyOf(((Follower) handles.get(name)).received);
            }
            default -> {
                return administer(order);
            }
        }
        return null;
    }

    Object administer(JsonNode order) throws Exception {
        throw new IllegalArgumentException("no such order: " + order.get("do"));
    }

    void logIn(JsonNode order) throws PulsarClientException {
        clients.clear();
        ca = order.get("ca").asText();
        String token = order.get("token").asText(), cert = order.get("cert").asText();
        if (!token.isEmpty()) {
            authentication = AuthenticationFactory.create(AuthenticationToken.class.getName(), "file://" + token);
        } else if (!cert.isEmpty()) {
            authentication = AuthenticationFactory.TLS(cert, order.get("key").asText());
        } else {
            authentication = new AuthenticationDisabled();
        }
    }

    PulsarClient client(String url) throws PulsarClientException {
        if (!clients.containsKey(url)) {
            clients.put(url, PulsarClient.builder().serviceUrl(url).authentication(authentication)
                    .tlsTrustCertsFilePath(ca).enableTlsHostnameVerification(true).build());
        }
        return clients.get(url);
    }

    @SuppressWarnings("unchecked")
    static Schema<Object> readingSchema(JsonNode order) {
        Schema<?> schema = order.get("schema").asText().isEmpty() ? Schema.BYTES : Schema.AUTO_CONSUME();
        return (Schema<Object>) schema;
    }

    Follower consumer(JsonNode order) throws PulsarClientException {
        var consumer = client(order.get("url").asText()).newConsumer(readingSchema(order))
                .topic(order.get("topic").asText())
                .subscriptionName(order.get("subscription").asText())
                .consumerName(order.get("name").asText())
                .subscriptionType(SubscriptionType.valueOf(order.get("type").asText()))
                .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
                .receiverQueueSize(20)
                .subscribe();
        boolean cumulative = order.get("cumulative").asBoolean();
        return new Follower(
                consumer,
                () -> consumer.receive(POLL_MS, TimeUnit.MILLISECONDS),
                cumulative ? consumer::acknowledgeCumulativeAsync : consumer::acknowledgeAsync);
    }

    Follower reader(JsonNode order) throws PulsarClientException {
        var reader = client(order.get("url").asText()).newReader(readingSchema(order))
                .topic(order.get("topic").asText())
                .startMessageId(MessageId.earliest)
                .create();
        return new Follower(reader, () -> reader.readNext(POLL_MS, TimeUnit.MILLISECONDS), id -> {});
    }

    static class Sender implements AutoCloseable {
        final List<CompletableFuture<MessageId>> pending = new ArrayList<>();
        final Producer<Object> producer;
        GenericSchema<GenericRecord> avro;

        @SuppressWarnings("unchecked")
        Sender(PulsarClient client, JsonNode order) throws PulsarClientException {
            byte[] definition = order.get("schema").asText().getBytes(StandardCharsets.UTF_8);
            if (definition.length > 0) {
                avro = Schema.generic(SchemaInfoImpl.builder()
                        .name("payment").type(SchemaType.AVRO).schema(definition).properties(Map.of())
                        .build());
            }
            Schema<?> schema = avro == null ? Schema.BYTES : avro;
            producer = client.newProducer((Schema<Object>) schema)
                    .topic(order.get("topic").asText())
                    .enableBatching(order.get("batching").asBoolean())
                    .batcherBuilder(BatcherBuilder.KEY_BASED)
                    .sendTimeout(0, TimeUnit.SECONDS)
                    .maxPendingMessages(100_000)
                    .create();
        }

        void send(JsonNode order) {
            List<String> clusters = strings(order.get("clusters"));
            for (JsonNode each : order.get("messages")) {
                var message = producer.newMessage().value(value(each.get("text").asText()));
                if (!each.get("key").asText().isEmpty()) {
                    message.key(each.get("key").asText());
                }
                if (!clusters.isEmpty()) {
                    message.replicationClusters(clusters);
                }
                if (order.get("local").asBoolean()) {
                    message.disableReplication();
                }
                pending.add(message.sendAsync());
            }
        }

        Object value(String text) {
            if (avro == null) {
                return text.getBytes(StandardCharsets.UTF_8);
            }
            return avro.newRecordBuilder().set("text", text).set("amount", 5L).set("account", 777L).build();
        }

        void flush() {
            pending.forEach(CompletableFuture::join);
            pending.clear();
        }

        @Override
        public void close() throws PulsarClientException {
            producer.close();
        }
    }

    static class Follower implements AutoCloseable {
        final List<String> received = Collections.synchronizedList(new ArrayList<>());
        final AutoCloseable source;
        final Thread thread;
        volatile boolean open = true;

        Follower(
                AutoCloseable source,
                Callable<Message<Object>> next,
                java.util.function.Consumer<MessageId> acknowledge) {
            this.source = source;
            thread = new Thread(() -> {
                try {
                    while (open) {
                        Message<Object> message = next.call();
                        if (message != null) {
                            received.add(text(message.getValue()));
                            acknowledge.accept(message.getMessageId());
                        }
                    }
                } catch (Exception error) {
                    received.add(error.toString());
                }
            });
            thread.start();
        }

        static String text(Object value) {
            if (value instanceof GenericRecord record) {
                return record.getField("text") + " " + record.getField("amount") + " " + record.getField("account");
            }
            return new String((byte[]) value, StandardCharsets.UTF_8);
        }

        @Override
        public void close() throws Exception {
            open = false;
            thread.join();
            source.close();
        }
    }
}
