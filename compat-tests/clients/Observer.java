import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Reads a topic in a group until it is killed, and prints each record's partition, offset, key and value, with tabs
 * between them. Its arguments are the brokers, the group, the group's protocol and the topic.
 */
public class Observer {
    public static void main(String[] arguments) {
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", arguments[0],
            "group.id", arguments[1],
            "group.protocol", arguments[2],
            "auto.offset.reset", "earliest",
            "auto.commit.interval.ms", 1000);
        var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        consumer.subscribe(List.of(arguments[3]));
        while (true) {
            for (var record : consumer.poll(Duration.ofMillis(100))) {
                var value = record.value() == null ? "" : record.value();
                System.out.println(record.partition() + "\t" + record.offset() + "\t" + record.key() + "\t" + value);
            }
        }
    }
}
