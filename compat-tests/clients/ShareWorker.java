import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** A member of a share group, or its administrator, in Java's kafka-clients. Arguments: job, brokers, group, topic. */
public class ShareWorker {
    public static void main(String[] arguments) throws Exception {
        switch (arguments[0]) {
            case "work" -> work(arguments[1], arguments[2], arguments[3]);
            default -> administer(arguments[0], arguments[1], arguments[2], new TopicPartition(arguments[3], 0));
        }
    }

    /** A record's value says what is done with it. */
    static void work(String brokers, String group, String topic) {
        Map<String, Object> settings = Map.of("bootstrap.servers", brokers, "group.id", group,
            "share.acknowledgement.mode", "explicit", "max.poll.records", 5, "share.acquire.mode", "record_limit");
        try (var consumer = new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            var renewed = new java.util.HashSet<Long>();
            while (true) {
                var records = consumer.poll(Duration.ofMillis(100));
                for (var record : records) {
                    System.out.println("got " + record.offset() + " " + record.deliveryCount().orElseThrow());
                    consumer.acknowledge(record, switch (record.value()) {
                        case "release" -> AcknowledgeType.RELEASE;
                        case "reject" -> AcknowledgeType.REJECT;
                        case "renew" -> renewed.add(record.offset()) ? AcknowledgeType.RENEW : AcknowledgeType.ACCEPT;
                        default -> AcknowledgeType.ACCEPT;
                    });
                }
                consumer.commitSync().values().forEach(error -> error.ifPresent(it -> System.out.println("failed " + it)));
            }
        }
    }

    static void administer(String job, String brokers, String group, TopicPartition first) throws Exception {
        try (var admin = Admin.create(Map.of("bootstrap.servers", brokers))) {
            try {
                switch (job) {
                    case "rewind" -> admin.alterShareGroupOffsets(group, Map.of(first, 1L)).all().get();
                    case "forget" -> admin.deleteShareGroupOffsets(group, Set.of(first.topic())).all().get();
                    case "delete" -> admin.deleteShareGroups(List.of(group)).all().get();
                    default -> { }
                }
            } catch (java.util.concurrent.ExecutionException error) {
                System.out.println("refused " + error.getCause().getClass().getSimpleName());
            }
            for (var listed : admin.listGroups(ListGroupsOptions.forShareGroups()).all().get()) {
                var described = admin.describeShareGroups(List.of(listed.groupId())).all().get().get(listed.groupId());
                var shares = described.members().stream().map(it -> it.assignment().topicPartitions().size()).toList();
                System.out.println(listed.groupId() + " " + described.groupState() + " " + shares);
                var all = Map.of(listed.groupId(), new ListShareGroupOffsetsSpec());
                var offsets = new TreeMap<String, String>();
                admin.listShareGroupOffsets(all).all().get().get(listed.groupId()).forEach((partition, at) ->
                    offsets.put(partition.toString(), "start " + at.startOffset() + " lag " + at.lag().orElseThrow()));
                offsets.forEach((partition, at) -> System.out.println(partition + " " + at));
            }
        }
    }
}
