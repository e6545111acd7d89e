import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Avro;
import io.debezium.engine.format.Json;
import io.debezium.engine.format.SerializationFormat;
import java.io.FileReader;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Collection;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.apache.kafka.connect.storage.MemoryOffsetBackingStore;

/**
 * Runs Debezium's embedded engine with the properties in the file that it is given. For each batch of a topic's
 * records it prints the monotonic clock in nanoseconds, and their number.
 */
public class Debezium {
    private static final Properties PROPERTIES = new Properties();

    public static void main(String[] arguments) throws Exception {
        try (var file = new FileReader(arguments[0], StandardCharsets.UTF_8)) {
            PROPERTIES.load(file);
        }
        if (PROPERTIES.containsKey("converter.schema.registry.url")) {
            run(Avro.class);
        } else {
            run(Json.class);
        }
    }

    private static <T> void run(Class<? extends SerializationFormat<T>> format) {
        String topic = PROPERTIES.getProperty("bench.topic");
        DebeziumEngine.create(format)
            .using(PROPERTIES)
            .using((success, message, error) -> {
                System.err.println(message);
                if (error != null) {
                    error.printStackTrace();
                }
                Runtime.getRuntime().halt(1);
            })
            .notifying((records, committer) -> {
                long now = System.nanoTime();
                long count = records.stream().filter(record -> topic.equals(record.destination())).count();
                if (count > 0) {
                    System.out.println(now + " " + count);
                }
                if (!records.isEmpty()) {
                    committer.markProcessed(records.get(records.size() - 1));
                }
                committer.markBatchFinished();
            })
            .build()
            .run();
    }

    /** Starts the connector from `bench.offset`, so that it finds a backlog without having run before. */
    public static class Start extends MemoryOffsetBackingStore {
        @Override
        public Future<Map<ByteBuffer, ByteBuffer>> get(Collection<ByteBuffer> keys) {
            String offset = PROPERTIES.getProperty("bench.offset");
            Map<ByteBuffer, ByteBuffer> found = new HashMap<>();
            for (ByteBuffer key : keys) {
                found.put(key, offset == null ? null : ByteBuffer.wrap(offset.getBytes(StandardCharsets.UTF_8)));
            }
            return CompletableFuture.completedFuture(found);
        }

        @Override
        public Set<Map<String, Object>> connectorPartitions(String connector) {
            return Set.of();
        }
    }
}
