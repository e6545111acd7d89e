import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.GroupType;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;

/** Java's kafka-clients, as __init__.py describes. As the client `java-admin`, it prints what Admin says of the group. */
public class Relay {
    static final Map<String, String> ENV = System.getenv();
    static final String GROUP = ENV.get("GROUP");
    static final TopicPartition FIRST = new TopicPartition(ENV.get("SOURCE_TOPIC"), 0);
    static final Duration POLL = Duration.ofMillis(100);

    public static void main(String[] arguments) throws Exception {
        if (arguments[0].equals("java-admin")) {
            administer();
        } else {
            seek();
            relay(arguments[0].substring("java-".length()));
        }
    }

    static Map<String, Object> settings(Map<String, Object> own) {
        var all = new HashMap<>(own);
        all.put("bootstrap.servers", ENV.get("BROKER"));
        if (ENV.containsKey("MECHANISM")) {
            var module = ENV.get("MECHANISM").equals("PLAIN") ? "plain.PlainLoginModule" : "scram.ScramLoginModule";
            all.put("security.protocol", "SASL_SSL");
            all.put("ssl.truststore.type", "PEM");
            all.put("ssl.truststore.location", ENV.get("CA_FILE"));
            all.put("sasl.mechanism", ENV.get("MECHANISM"));
            all.put("sasl.jaas.config", "org.apache.kafka.common.security.%s required username=\"%s\" password=\"%s\";"
                .formatted(module, ENV.get("USERNAME"), ENV.get("PASSWORD")));
        }
        return all;
    }

    static KafkaConsumer<byte[], byte[]> consumer(Map<String, Object> own) {
        var all = settings(own);
        all.put("client.rack", ENV.getOrDefault("RACK", ""));
        return new KafkaConsumer<>(all, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    static void seek() {
        try (var consumer = consumer(Map.of())) {
            consumer.assign(List.of(FIRST));
            consumer.seek(FIRST, Long.parseLong(ENV.get("SEEK_OFFSET")));
            var records = consumer.poll(POLL);
            while (records.isEmpty()) {
                records = consumer.poll(POLL);
            }
            System.out.println("sought " + records.iterator().next().offset());
        }
    }

    static void relay(String protocol) throws Exception {
        var producer = new KafkaProducer<>(settings(Map.of()), new ByteArraySerializer(), new ByteArraySerializer());
        var consumer = consumer(Map.of(
            "group.id", GROUP, "group.protocol", protocol, "auto.offset.reset", "none", "auto.commit.interval.ms", 200));
        consumer.subscribe(List.of(FIRST.topic()));
        while (true) {
            for (var record : consumer.poll(POLL)) {
                producer.send(new ProducerRecord<>(ENV.get("TARGET_TOPIC"), record.key(), record.value())).get();
                System.out.println("relayed " + record.partition() + " " + record.offset());
            }
        }
    }

    static void administer() throws Exception {
        try (var admin = Admin.create(settings(Map.of()))) {
            var cluster = admin.describeCluster();
            var node = cluster.controller().get();
            System.out.println("cluster " + cluster.clusterId().get() + " " + node.host() + ":" + node.port());
            var directories = admin.describeLogDirs(List.of(node.id())).allDescriptions().get().get(node.id());
            directories.values().forEach(each -> System.out.println("stored " + (each.replicaInfos().get(FIRST).size() > 0)));
            for (var type : List.of(GroupType.CLASSIC, GroupType.CONSUMER)) {
                for (var group : admin.listGroups(new ListGroupsOptions().withTypes(Set.of(type))).all().get()) {
                    System.out.println("listed " + type + " " + group.groupId() + " " + group.groupState().orElseThrow());
                    var described = admin.describeConsumerGroups(List.of(group.groupId())).all().get().get(group.groupId());
                    for (var member : described.members()) {
                        System.out.println("member " + described.type() + " " + member.assignment().topicPartitions().size());
                    }
                }
            }
            var idle = GROUP + "-idle";
            var second = new TopicPartition(FIRST.topic(), 1);
            admin.alterConsumerGroupOffsets(idle, Map.of(FIRST, new OffsetAndMetadata(1), second, new OffsetAndMetadata(2)))
                .all().get();
            admin.deleteConsumerGroupOffsets(idle, Set.of(FIRST)).all().get();
            admin.listConsumerGroupOffsets(idle).partitionsToOffsetAndMetadata().get()
                .forEach((partition, at) -> System.out.println("offset " + partition.partition() + " " + at.offset()));
            admin.deleteConsumerGroups(List.of(idle)).all().get();
            System.out.println("groups " + admin.listGroups().all().get().size());
        }
    }
}
