import java.util.Map;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.StringSerializer;

/** Produces with tokens that it gets from an issuer, until a connection has logged in again twice. */
public class TokenHolder {
    public static void main(String[] arguments) throws Exception {
        var env = System.getenv();
        var sasl = "org.apache.kafka.common.security.oauthbearer.";
        System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.urls", env.get("TOKEN_URL"));
        Map<String, Object> settings = Map.ofEntries(
            Map.entry("bootstrap.servers", env.get("BROKER")),
            Map.entry("security.protocol", "SASL_SSL"),
            Map.entry("ssl.truststore.type", "PEM"),
            Map.entry("ssl.truststore.location", env.get("CA_FILE")),
            Map.entry("sasl.mechanism", "OAUTHBEARER"),
            Map.entry("sasl.jaas.config", sasl + "OAuthBearerLoginModule required;"),
            Map.entry("sasl.login.callback.handler.class", sasl + "OAuthBearerLoginCallbackHandler"),
            Map.entry("sasl.login.refresh.window.factor", 0.5),
            Map.entry("sasl.login.refresh.min.period.seconds", (short) 0),
            Map.entry("sasl.login.refresh.buffer.seconds", (short) 0),
            Map.entry("sasl.oauthbearer.token.endpoint.url", env.get("TOKEN_URL")),
            Map.entry("sasl.oauthbearer.client.credentials.client.id", env.get("CLIENT")),
            Map.entry("sasl.oauthbearer.client.credentials.client.secret", env.get("SECRET")));
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            while (count(producer, "successful-reauthentication-total") < 2) {
                producer.send(new ProducerRecord<>(arguments[0], "{}")).get();
                Thread.sleep(100);
            }
            System.out.println("refused " + count(producer, "failed-reauthentication-total"));
        }
    }

    static long count(Producer<?, ?> producer, String name) {
        return producer.metrics().entrySet().stream().filter(metric -> metric.getKey().name().equals(name))
            .mapToLong(metric -> ((Number) metric.getValue().metricValue()).longValue()).sum();
    }
}
