// sarama and kafka-go, as __init__.py describes.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/Shopify/sarama"
	kafka "github.com/segmentio/kafka-go"
)

var (
	brokers    = []string{os.Getenv("BROKER")}
	group      = os.Getenv("GROUP")
	source     = os.Getenv("SOURCE_TOPIC")
	target     = os.Getenv("TARGET_TOPIC")
	seekOffset = must(strconv.ParseInt(os.Getenv("SEEK_OFFSET"), 10, 64))
	forever    = context.Background()
)

const pause = 200 * time.Millisecond

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func trust() *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(os.Getenv("CA_FILE"))))
	return &tls.Config{RootCAs: roots}
}

type saramaRelay struct{ producer sarama.SyncProducer }

func (saramaRelay) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaRelay) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (relay saramaRelay) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		key, value := sarama.ByteEncoder(message.Key), sarama.ByteEncoder(message.Value)
		_, _, err := relay.producer.SendMessage(&sarama.ProducerMessage{Topic: target, Key: key, Value: value})
		check(err)
		session.MarkMessage(message, "")
		fmt.Println("relayed", message.Partition, message.Offset)
	}
	return nil
}

func runSarama() {
	sarama.Logger = log.Default()
	config := sarama.NewConfig()
	config.Version = sarama.MaxVersion
	config.Net.TLS.Enable, config.Net.TLS.Config = true, trust()
	config.Net.SASL.Enable, config.Net.SASL.Mechanism = true, sarama.SASLMechanism(os.Getenv("MECHANISM"))
	config.Net.SASL.User, config.Net.SASL.Password = os.Getenv("USERNAME"), os.Getenv("PASSWORD")
	config.Consumer.Offsets.CommitInterval, config.Consumer.Retry.Backoff = pause, pause
	config.Producer.Return.Successes = true

	seeker := must(must(sarama.NewConsumer(brokers, config)).ConsumePartition(source, 0, seekOffset))
	fmt.Println("sought", (<-seeker.Messages()).Offset)
	check(seeker.Close())

	relay := saramaRelay{must(sarama.NewSyncProducer(brokers, config))}
	consumers := must(sarama.NewConsumerGroup(brokers, group, config))
	// Consume returns at the end of each session, and sarama leaves it to the caller to start the next.
	for {
		log.Println(consumers.Consume(forever, []string{source}, relay))
		time.Sleep(pause)
	}
}

// kafka-go gives up sooner than a leader is replaced, and leaves the retry to its caller.
func persist(step func() error) {
	for err := step(); err != nil; err = step() {
		log.Println("retrying:", err)
		time.Sleep(pause)
	}
}

// This release of kafka-go has no SASL, so it logs in with a certificate.
func runKafkaGo() {
	dialer := &kafka.Dialer{TLS: trust()}
	dialer.TLS.Certificates = []tls.Certificate{must(tls.LoadX509KeyPair(os.Getenv("CERT_FILE"), os.Getenv("KEY_FILE")))}
	dialer.TLS.ServerName = "localhost"
	config := kafka.ReaderConfig{
		Brokers: brokers, Topic: source, Dialer: dialer, MinBytes: 1, MaxBytes: 1 << 20, MaxWait: time.Second,
		ErrorLogger: log.Default(),
	}
	seeker := kafka.NewReader(config)
	check(seeker.SetOffset(seekOffset))
	fmt.Println("sought", must(seeker.ReadMessage(forever)).Offset)
	go seeker.Close()

	config.GroupID, config.CommitInterval = group, pause
	reader := kafka.NewReader(config)
	writer := kafka.NewWriter(kafka.WriterConfig{Brokers: brokers, Topic: target, Dialer: dialer, BatchSize: 1})
	for {
		var message kafka.Message
		persist(func() (err error) { message, err = reader.FetchMessage(forever); return })
		persist(func() error { return writer.WriteMessages(forever, kafka.Message{Key: message.Key, Value: message.Value}) })
		check(reader.CommitMessages(forever, message))
		fmt.Println("relayed", message.Partition, message.Offset)
	}
}

func main() {
	map[string]func(){"sarama": runSarama, "kafka-go": runKafkaGo}[os.Args[1]]()
}
