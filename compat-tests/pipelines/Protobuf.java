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
import org.apache.kafka.connect.data.SchemaAndValue;
import org.apache.kafka.connect.json.JsonConverter;

/** Asks Confluent's Protobuf classes: {@code Protobuf convert|compare GIVEN RESULTS}. Both files are JSON lists. */
public class Protobuf {
    public static void main(String[] arguments) throws Exception {
        ObjectMapper mapper = new ObjectMapper();
        ArrayNode results = mapper.createArrayNode();
        for (JsonNode job : mapper.readTree(new File(arguments[1]))) {
            if (arguments[0].equals("convert")) {
                convert(job, results.addArray());
            } else {
                ProtobufSchema earlier = new ProtobufSchema(job.get(0).asText());
                results.add(new ProtobufSchema(job.get(1).asText()).isBackwardCompatible(earlier).isEmpty());
            }
        }
        mapper.writeValue(new File(arguments[2]), results);
    }

    /** Each record is a topic and its key or value in Connect's JSON. */
    static void convert(JsonNode job, ArrayNode results) {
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
                result.put("schema", schemas.fromConnectSchema(data.schema()).canonicalString());
                result.put("bytes", converter.fromConnectData(topic, data.schema(), data.value()));
            } catch (RuntimeException error) {
                result.put("error", error + " " + error.getCause());
            }
        }
    }
}
