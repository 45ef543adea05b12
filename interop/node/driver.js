// Pulsar's Node client, under the orders that ../driver.py describes.
const fs = require('node:fs');
const readline = require('node:readline');
const Pulsar = require('pulsar-client');

const TYPES = { Key_Shared: 'KeyShared' };

Pulsar.Client.setLogHandler((level, file, line, text) => console.error(text));

const clients = new Map();
const handles = new Map();
const retired = []; // A client that is collected takes its consumers with it.
let login = {};

function client(url) {
  if (!clients.has(url)) clients.set(url, new Pulsar.Client({ serviceUrl: url, ...login }));
  return clients.get(url);
}

// With a listener, because this client corrupts its heap when a reader's `readNext` times out.
async function follow(name, open, acknowledge) {
  const received = [];
  const source = await open((message, self) => {
    received.push(message.getData().toString());
    acknowledge?.(self, message).catch((error) => console.error(name, error));
  });
  handles.set(name, { received, close: () => source.close() });
}

const orders = {
  async producer({ name, url, topic, batching }) {
    const producer = await client(url).createProducer({
      topic,
      batchingEnabled: batching,
      batchingType: 'KeyBasedBatching',
      sendTimeoutMs: 0,
      maxPendingMessages: 0,
    });
    handles.set(name, { producer, pending: [], close: () => producer.close() });
  },

  send({ name, messages, clusters, local }) {
    const { producer, pending } = handles.get(name);
    for (const { text, key } of messages) {
      const message = { data: Buffer.from(text), disableReplication: local };
      if (key) message.partitionKey = key;
      if (clusters.length) message.replicationClusters = clusters;
      pending.push(producer.send(message).then(() => null, (error) => error));
    }
  },

  async flush({ name }) {
    const failure = (await Promise.all(handles.get(name).pending.splice(0))).find(Boolean);
    if (failure) throw failure;
  },

  consumer: ({ name, url, topic, subscription, type, cumulative }) => follow(
    name,
    (listener) => client(url).subscribe({
      topic,
      subscription,
      listener,
      consumerName: name,
      subscriptionType: TYPES[type] ?? type,
      subscriptionInitialPosition: 'Earliest',
      receiverQueueSize: 20,
    }),
    (self, message) => (cumulative ? self.acknowledgeCumulative(message) : self.acknowledge(message)),
  ),

  reader: ({ name, url, topic }) => follow(
    name,
    (listener) => client(url).createReader({ topic, listener, startMessageId: Pulsar.MessageId.earliest() }),
  ),

  log_in({ ca, token, cert, key }) {
    retired.push(...clients.values());
    clients.clear();
    login = { tlsTrustCertsFilePath: ca, tlsValidateHostname: true };
    if (token) login.authentication = new Pulsar.AuthenticationToken({ token: () => fs.readFileSync(token, 'ascii') });
    if (cert) login.authentication = new Pulsar.AuthenticationTls({ certificatePath: cert, privateKeyPath: key });
  },

  received: ({ name }) => handles.get(name).received,

  close: ({ name }) => handles.get(name).close(),
};

(async () => {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const order = JSON.parse(line);
    let answer;
    try {
      answer = { result: (await orders[order.do](order)) ?? null };
    } catch (error) {
      answer = { error: String(error) };
    }
    console.log(JSON.stringify(answer));
  }
  process.exit(0);
})();
