import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.LongAdder;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Arguments: the broker, the number of producers, the most records and milliseconds of a trial, and the trials, each
 * `MODE:TOPIC`. A trial creates its topic with a partition for each producer. It prints `began`, and then `ended` with
 * the records that were acknowledged and the nanoseconds that they took.
 */
public class Producers {
    private static final int ROUND_RECORDS = 1000;
    private static final int RECORD_BYTES = 200;
    private static final byte[][] VALUES = new byte[ROUND_RECORDS][RECORD_BYTES];

    /** What a producer does after each round of records. */
    private enum Mode { PLAIN, FLUSH, COMMIT }

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error));
        var random = new Random(1);
        for (byte[] value : VALUES) {
            random.nextBytes(value);
        }
        String broker = arguments[0];
        int count = Integer.parseInt(arguments[1]);
        for (String trial : List.of(arguments).subList(4, arguments.length)) {
            Mode mode = Mode.valueOf(trial.split(":")[0]);
            String topic = trial.split(":")[1];
            try (var admin = Admin.create(Map.of("bootstrap.servers", broker))) {
                admin.createTopics(List.of(new NewTopic(topic, count, (short) 1))).all().get();
            }
            var producers = new ArrayList<KafkaProducer<byte[], byte[]>>();
            while (producers.size() < count) {
                producers.add(connect(broker, mode, topic, producers.size()));
            }
            measure(producers, mode, topic, Long.parseLong(arguments[2]), Long.parseLong(arguments[3]));
            producers.forEach(KafkaProducer::close);
        }
    }

    private static KafkaProducer<byte[], byte[]> connect(String broker, Mode mode, String topic, int number) {
        // A round fits one batch. With the default of 16 KiB, all modes would wait on their five requests in flight.
        var settings = new HashMap<String, Object>(Map.of("bootstrap.servers", broker, "batch.size", 256 << 10));
        if (mode == Mode.COMMIT) {
            settings.put("transactional.id", topic + "-" + number);
        }
        var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        if (mode == Mode.COMMIT) {
            producer.initTransactions();
        }
        producer.partitionsFor(topic);
        return producer;
    }

    private static void measure(
        List<KafkaProducer<byte[], byte[]>> producers, Mode mode, String topic, long recordsMax, long millisMax
    ) throws Exception {
        var unsent = new AtomicLong(recordsMax);
        var acknowledged = new LongAdder();
        Callback count = (stored, error) -> {
            if (error != null) {
                fail(error);
            }
            acknowledged.increment();
        };
        System.out.println("began");
        long began = System.nanoTime();
        var loops = new ArrayList<Callable<Void>>();
        for (var producer : producers) {
            int partition = loops.size();
            loops.add(() -> {
                while (System.nanoTime() - began < millisMax * 1_000_000 && unsent.getAndAdd(-ROUND_RECORDS) > 0) {
                    sendRound(producer, mode, topic, partition, count);
                }
                producer.flush();
                return null;
            });
        }
        var threads = Executors.newCachedThreadPool();
        for (var loop : threads.invokeAll(loops)) {
            loop.get();
        }
        System.out.println("ended " + acknowledged.sum() + " " + (System.nanoTime() - began));
        threads.shutdown();
    }

    private static void sendRound(
        KafkaProducer<byte[], byte[]> producer, Mode mode, String topic, int partition, Callback count
    ) {
        if (mode == Mode.COMMIT) {
            producer.beginTransaction();
        }
        for (byte[] value : VALUES) {
            producer.send(new ProducerRecord<>(topic, partition, null, value), count);
        }
        // A commit flushes by itself, but on busy cores Java 4.3 now and then sends it ahead of the records.
        if (mode != Mode.PLAIN) {
            producer.flush();
        }
        if (mode == Mode.COMMIT) {
            producer.commitTransaction();
        }
    }

    private static void fail(Throwable error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
    }
}
