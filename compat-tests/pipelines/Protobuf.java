import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.confluent.connect.protobuf.ProtobufConverter;
import io.confluent.connect.protobuf.ProtobufData;
import io.confluent.connect.protobuf.ProtobufDataConfig;
import io.confluent.kafka.schemaregistry.protobuf.ProtobufSchema;
import java.io.File;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.connect.data.Field;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.SchemaAndValue;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.json.JsonConverter;

/** Asks Confluent's Protobuf classes: {@code Protobuf convert|compare GIVEN RESULTS}. Both files are JSON lists. */
public class Protobuf {
    static final ObjectMapper MAPPER = new ObjectMapper();

    public static void main(String[] arguments) throws Exception {
        ArrayNode results = MAPPER.createArrayNode();
        for (JsonNode job : MAPPER.readTree(new File(arguments[1]))) {
            if (arguments[0].equals("convert")) {
                convert(job, results.addArray());
            } else {
                ProtobufSchema earlier = new ProtobufSchema(job.get(0).asText());
                results.add(new ProtobufSchema(job.get(1).asText()).isBackwardCompatible(earlier).isEmpty());
            }
        }
        MAPPER.writeValue(new File(arguments[2]), results);
    }

    /** Each record is a topic and its key or value in Connect's JSON. */
    static void convert(JsonNode job, ArrayNode results) throws Exception {
        Map<String, String> settings = new HashMap<>();
        job.get("settings").fields().forEachRemaining(it -> settings.put(it.getKey(), it.getValue().asText()));
        boolean isKey = job.get("is_key").asBoolean();
        JsonConverter json = new JsonConverter();
        json.configure(Map.of(), isKey);
        ProtobufConverter converter = new ProtobufConverter();
        converter.configure(settings, isKey);
        ProtobufData schemas = new ProtobufData(new ProtobufDataConfig(settings));
        for (JsonNode record : job.get("records")) {
            String topic = record.get(0).asText();
            ObjectNode result = results.addObject();
            try {
                SchemaAndValue data = json.toConnectData(topic, record.get(1).asText().getBytes(StandardCharsets.UTF_8));
                restoreFloats(data.value(), MAPPER.readTree(record.get(1).asText()).get("payload"));
                result.put("schema", schemas.fromConnectSchema(data.schema()).canonicalString());
                result.put("bytes", converter.fromConnectData(topic, data.schema(), data.value()));
            } catch (RuntimeException error) {
                result.put("error", error + " " + error.getCause());
            }
        }
    }

    /** The JSON converter reads NaN, the infinities and a negative zero as zero. */
    static void restoreFloats(Object value, JsonNode json) {
        if (!(value instanceof Struct struct) || !json.isObject()) {
            return;
        }
        for (Field field : struct.schema().fields()) {
            JsonNode given = json.get(field.name());
            if (!given.isNull() && field.schema().type() == Schema.Type.FLOAT32) {
                struct.put(field, Float.valueOf(given.asText()));
            } else if (!given.isNull() && field.schema().type() == Schema.Type.FLOAT64) {
                struct.put(field, Double.valueOf(given.asText()));
            }
            restoreFloats(struct.get(field), given);
        }
    }
}
