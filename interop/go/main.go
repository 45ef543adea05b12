// Pulsar's Go client and admin library, under the orders that ../driver.py describes.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/apache/pulsar-client-go/pulsar"
)

type order struct {
	Do, Name, URL, Topic, Subscription, Type, Schema string
	CA, Token, Cert, Key                             string
	Batching, Cumulative, Local                      bool
	Clusters, Roles                                  []string
	Messages                                         []struct{ Text, Key string }
}

type payment struct {
	Text    string `avro:"text"`
	Amount  int64  `avro:"amount"`
	Account int64  `avro:"account"`
}

type handle struct {
	sync.Mutex
	producer pulsar.Producer
	avro     bool
	pending  sync.WaitGroup
	failure  error
	received []string
	close    func()
}

var (
	login   order
	clients = map[string]pulsar.Client{}
	handles = map[string]*handle{}
	types   = map[string]pulsar.SubscriptionType{
		"Exclusive": pulsar.Exclusive, "Failover": pulsar.Failover,
		"Shared": pulsar.Shared, "Key_Shared": pulsar.KeyShared,
	}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func client(url string) pulsar.Client {
	if clients[url] == nil {
		options := pulsar.ClientOptions{URL: url, TLSTrustCertsFilePath: login.CA, TLSValidateHostname: true}
		if login.Token != "" {
			options.Authentication = pulsar.NewAuthenticationTokenFromFile(login.Token)
		} else if login.Cert != "" {
			options.Authentication = pulsar.NewAuthenticationTLS(login.Cert, login.Key)
		}
		clients[url] = must(pulsar.NewClient(options))
	}
	return clients[url]
}

func schema(o order) pulsar.Schema {
	if o.Schema == "" {
		return nil
	}
	return must(pulsar.NewAvroSchemaWithValidation(o.Schema, nil))
}

func (h *handle) send(o order) {
	for _, each := range o.Messages {
		message := &pulsar.ProducerMessage{Key: each.Key, DisableReplication: o.Local}
		if len(o.Clusters) > 0 { // Even an empty list would turn batching off.
			message.ReplicationClusters = o.Clusters
		}
		if h.avro {
			message.Value = payment{Text: each.Text, Amount: 5, Account: 777}
		} else {
			message.Payload = []byte(each.Text)
		}
		h.pending.Add(1)
		h.producer.SendAsync(context.Background(), message,
			func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
				h.Lock()
				defer h.Unlock()
				h.failure = errors.Join(h.failure, err)
				h.pending.Done()
			})
	}
}

func (h *handle) note(message pulsar.Message) {
	text := string(message.Payload())
	if h.avro {
		var record payment
		if err := message.GetSchemaValue(&record); err != nil {
			text = err.Error()
		} else {
			text = fmt.Sprintf("%s %d %d", record.Text, record.Amount, record.Account)
		}
	}
	h.Lock()
	defer h.Unlock()
	h.received = append(h.received, text)
}

func (h *handle) follow(
	next func(context.Context) (pulsar.Message, error), ack func(pulsar.Message) error, end func(),
) {
	running, stop := context.WithCancel(context.Background())
	var loop sync.WaitGroup
	loop.Go(func() {
		for {
			message, err := next(running)
			if err != nil {
				return
			}
			h.note(message)
			if err := ack(message); err != nil {
				fmt.Fprintln(os.Stderr, "ack:", err)
			}
		}
	})
	h.close = func() { stop(); loop.Wait(); end() }
}

func obey(o order) any {
	if handles[o.Name] == nil {
		handles[o.Name] = &handle{avro: o.Schema != "", received: []string{}}
	}
	h := handles[o.Name]
	switch o.Do {
	case "producer":
		h.producer = must(client(o.URL).CreateProducer(pulsar.ProducerOptions{
			Topic: o.Topic, Schema: schema(o), DisableBatching: !o.Batching, SendTimeout: -1,
			BatcherBuilderType: pulsar.KeyBasedBatchBuilder, MaxPendingMessages: 100_000,
		}))
		h.close = h.producer.Close
	case "send":
		h.send(o)
	case "flush":
		h.pending.Wait()
		return must[any](nil, h.failure)
	case "consumer":
		consumer := must(client(o.URL).Subscribe(pulsar.ConsumerOptions{
			Topic: o.Topic, SubscriptionName: o.Subscription, Name: o.Name, Type: types[o.Type],
			SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
			ReceiverQueueSize:           20, Schema: schema(o),
		}))
		ack := consumer.Ack
		if o.Cumulative {
			ack = consumer.AckCumulative
		}
		h.follow(consumer.Receive, ack, consumer.Close)
	case "reader":
		reader := must(client(o.URL).CreateReader(pulsar.ReaderOptions{
			Topic: o.Topic, StartMessageID: pulsar.EarliestMessageID(), Schema: schema(o),
		}))
		h.follow(reader.Next, func(pulsar.Message) error { return nil }, reader.Close)
	case "received":
		h.Lock()
		defer h.Unlock()
		return slices.Clone(h.received)
	case "log_in":
		login = o
		clear(clients)
	case "close":
		h.close()
	default:
		return administer(o)
	}
	return nil
}

func answer(o order) (reply map[string]any) {
	defer func() {
		if failure := recover(); failure != nil {
			reply = map[string]any{"error": fmt.Sprint(failure)}
		}
	}()
	return map[string]any{"result": obey(o)}
}

func main() {
	orders, answers := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var o order
		if orders.Decode(&o) != nil || answers.Encode(answer(o)) != nil {
			return
		}
	}
}
