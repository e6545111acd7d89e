import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.serialization.*;

/** The loop of exactly_once.py, in Java's kafka-clients. */
public class ExactlyOnce {
    public static void main(String[] arguments) {
        while (true) {
            try {
                copy(arguments[0], arguments[1], arguments[2]);
            } catch (KafkaException | IllegalStateException error) {
                System.out.println("failed " + error);
            }
        }
    }

    static void copy(String brokers, String id, String protocol) {
        Map<String, Object> shared = Map.of("bootstrap.servers", brokers, "metadata.max.age.ms", 1000);
        var writing = new HashMap<>(shared);
        writing.putAll(Map.of("transactional.id", id, "transaction.timeout.ms", 20_000, "max.block.ms", 15_000));
        var reading = new HashMap<>(shared);
        reading.putAll(Map.of("group.id", "copiers", "group.protocol", protocol, "isolation.level", "read_committed",
            "enable.auto.commit", false, "auto.offset.reset", "earliest", "max.poll.records", 10));
        if (protocol.equals("classic")) {
            reading.putAll(Map.of("session.timeout.ms", 6000, "heartbeat.interval.ms", 500));
        }
        var producer = new KafkaProducer<>(writing, new StringSerializer(), new StringSerializer());
        try (var consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer())) {
            producer.initTransactions();
            consumer.subscribe(List.of("input"));
            for (int round = 1; ; round++) {
                var records = consumer.poll(Duration.ofMillis(100));
                if (records.isEmpty()) {
                    continue;
                }
                for (boolean commits : round % 4 == 0 ? List.of(false, true) : List.of(true)) {
                    producer.beginTransaction();
                    for (var record : records) {
                        for (var topic : List.of("left", "right")) {
                            producer.send(new ProducerRecord<>(topic, record.value(), record.value()));
                        }
                    }
                    producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
                    if (commits) {
                        producer.commitTransaction();
                        System.out.println("committed " + records.count());
                    } else {
                        producer.flush();
                        producer.abortTransaction();
                    }
                }
            }
        } finally {
            producer.close(Duration.ZERO);
        }
    }
}
