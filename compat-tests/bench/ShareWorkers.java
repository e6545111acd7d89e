import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Arguments: the broker, a topic of one partition, its records, the number of workers, and the trials, each
 * `GROUP:MAX_POLL_RECORDS`. A trial's new share group accepts every record, and fails if one comes twice. It prints
 * `began` at the first record, and `ended` with the records and the nanoseconds until all acceptances were confirmed.
 */
public class ShareWorkers {
    private final AtomicIntegerArray deliveries;
    private final AtomicLong confirmed = new AtomicLong();
    private final AtomicLong began = new AtomicLong();

    private ShareWorkers(int records) {
        deliveries = new AtomicIntegerArray(records);
    }

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error));
        String broker = arguments[0];
        for (String trial : List.of(arguments).subList(4, arguments.length)) {
            String group = trial.split(":")[0];
            startAtEarliest(broker, group);
            Map<String, Object> settings = Map.of(
                "bootstrap.servers", broker,
                "group.id", group,
                "max.poll.records", trial.split(":")[1],
                // The last acceptances travel with fetches that find nothing, whose wait would be on the clock.
                "fetch.max.wait.ms", 50);
            var workers = new ShareWorkers(Integer.parseInt(arguments[2]));
            var threads = new ArrayList<Thread>();
            while (threads.size() < Integer.parseInt(arguments[3])) {
                threads.add(new Thread(() -> workers.work(settings, arguments[1])));
            }
            threads.forEach(Thread::start);
            for (Thread thread : threads) {
                thread.join();
            }
        }
    }

    private static void startAtEarliest(String broker, String group) throws Exception {
        var change = new AlterConfigOp(new ConfigEntry("share.auto.offset.reset", "earliest"), AlterConfigOp.OpType.SET);
        try (var admin = Admin.create(Map.of("bootstrap.servers", broker))) {
            var resource = new ConfigResource(ConfigResource.Type.GROUP, group);
            admin.incrementalAlterConfigs(Map.of(resource, List.of(change))).all().get();
        }
    }

    /** Each poll accepts the records of the one before. */
    private void work(Map<String, Object> settings, String topic) {
        try (var consumer = new KafkaShareConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.setAcknowledgementCommitCallback((offsets, error) -> {
                if (error != null) {
                    fail(error);
                }
                offsets.values().forEach(accepted -> confirm(accepted.size()));
            });
            consumer.subscribe(List.of(topic));
            while (confirmed.get() < deliveries.length()) {
                var records = consumer.poll(Duration.ofMillis(20));
                if (!records.isEmpty() && began.compareAndSet(0, System.nanoTime())) {
                    System.out.println("began");
                }
                for (var record : records) {
                    if (deliveries.incrementAndGet((int) record.offset()) != 1 || record.deliveryCount().get() != 1) {
                        fail(new AssertionError("offset " + record.offset() + " was delivered again"));
                    }
                }
            }
        }
    }

    private void confirm(int count) {
        long total = confirmed.addAndGet(count);
        if (total > deliveries.length()) {
            fail(new AssertionError(total + " acceptances of " + deliveries.length() + " records were confirmed"));
        } else if (count > 0 && total == deliveries.length()) {
            long nanoseconds = System.nanoTime() - began.get();
            for (int offset = 0; offset < deliveries.length(); offset++) {
                if (deliveries.get(offset) == 0) {
                    fail(new AssertionError("offset " + offset + " was never delivered"));
                }
            }
            System.out.println("ended " + total + " " + nanoseconds);
        }
    }

    private static void fail(Throwable error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
    }
}
