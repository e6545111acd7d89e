import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.File;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.UnaryOperator;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.connect.data.SchemaAndValue;
import org.apache.kafka.connect.header.Header;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.storage.Converter;
import org.apache.kafka.connect.storage.SimpleHeaderConverter;
import org.apache.kafka.connect.transforms.Transformation;
import org.apache.kafka.connect.transforms.predicates.Predicate;

/**
 * Passes records through the real transforms and converters of some connectors, as a worker does.
 * The first file has each connector's `properties` and `records`. The second gets its records, or its error.
 */
public class Transform {
    static final ObjectMapper JSON = new ObjectMapper();

    public static void main(String[] files) throws Exception {
        ObjectNode results = JSON.createObjectNode();
        for (Map.Entry<String, JsonNode> job : JSON.readTree(new File(files[0])).properties()) {
            try {
                results.set(job.getKey(), run(job.getValue().get("properties"), job.getValue().get("records")));
            } catch (Exception error) {
                results.put(job.getKey(), error + " " + error.getCause());
            }
        }
        JSON.writeValue(new File(files[1]), results);
    }

    static ArrayNode run(JsonNode properties, JsonNode records) throws Exception {
        List<UnaryOperator<SourceRecord>> steps = new ArrayList<>();
        for (String name : properties.path("transforms").asText().split(",")) {
            if (!name.isEmpty()) steps.add(step(properties, "transforms." + name + "."));
        }
        Converter reader = new JsonConverter();
        reader.configure(Map.of("replace.null.with.default", "false"), false);
        Converter keys = converter(properties, "key.converter"), values = converter(properties, "value.converter");
        ArrayNode results = JSON.createArrayNode();
        for (JsonNode given : records) {
            String topic = given.get("topic").asText();
            SchemaAndValue key = reader.toConnectData(topic, bytes(given.get("key")));
            SchemaAndValue value = reader.toConnectData(topic, bytes(given.get("value")));
            SourceRecord record = new SourceRecord(Map.of(), Map.of(), topic, null, key.schema(), key.value(), value.schema(), value.value());
            for (UnaryOperator<SourceRecord> step : steps) record = record == null ? null : step.apply(record);
            if (record == null) continue;
            ObjectNode result = results.addObject().put("topic", record.topic()).put("partition", record.kafkaPartition());
            ArrayNode headers = result.putArray("headers");
            for (Header header : record.headers()) {
                byte[] content = new SimpleHeaderConverter().fromConnectHeader(topic, header.key(), header.schema(), header.value());
                headers.addArray().add(header.key()).add(text(content));
            }
            result.put("key", text(keys.fromConnectData(record.topic(), record.keySchema(), record.key())));
            result.put("value", text(values.fromConnectData(record.topic(), new RecordHeaders(), record.valueSchema(), record.value())));
        }
        return results;
    }

    static UnaryOperator<SourceRecord> step(JsonNode properties, String prefix) throws Exception {
        Map<String, String> settings = under(properties, prefix);
        Transformation<SourceRecord> transform = create(settings.remove("type"));
        String name = settings.remove("predicate");
        boolean negates = "true".equals(settings.remove("negate"));
        transform.configure(settings);
        if (name == null) return transform::apply;
        Map<String, String> own = under(properties, "predicates." + name + ".");
        Predicate<SourceRecord> predicate = create(own.remove("type"));
        predicate.configure(own);
        return record -> predicate.test(record) != negates ? transform.apply(record) : record;
    }

    static Converter converter(JsonNode properties, String name) throws Exception {
        Converter converter = create(properties.get(name).asText());
        converter.configure(under(properties, name + "."), name.startsWith("key"));
        return converter;
    }

    @SuppressWarnings("unchecked")
    static <T> T create(String name) throws Exception {
        return (T) Class.forName(name).getConstructor().newInstance();
    }

    static Map<String, String> under(JsonNode properties, String prefix) {
        Map<String, String> found = new HashMap<>();
        for (Map.Entry<String, JsonNode> entry : properties.properties()) {
            if (entry.getKey().startsWith(prefix)) found.put(entry.getKey().substring(prefix.length()), entry.getValue().asText());
        }
        return found;
    }

    static byte[] bytes(JsonNode text) {
        return text.isNull() ? null : text.asText().getBytes(StandardCharsets.UTF_8);
    }

    static String text(byte[] bytes) {
        return bytes == null ? null : new String(bytes, StandardCharsets.UTF_8);
    }
}
