// kafkajs, as __init__.py describes.

const fs = require("node:fs");
const { Kafka, Partitioners, logLevel } = require("kafkajs");

const env = process.env;
const topic = env.SOURCE_TOPIC;
// kafkajs spends all its retries on a broker that is gone before it looks for another.
const retry = { retries: Number(env.RETRIES ?? 100), maxRetryTime: 500 };
const kafka = new Kafka({
  brokers: [env.BROKER],
  ssl: { ca: [fs.readFileSync(env.CA_FILE)] },
  sasl: { mechanism: env.MECHANISM.toLowerCase(), username: env.USERNAME, password: env.PASSWORD },
  connectionTimeout: 30000,
  retry,
  logLevel: logLevel.ERROR,
});

async function consume(groupId, options) {
  // It keeps a preferred replica for `metadataMaxAge`, even one that is gone.
  const consumer = kafka.consumer({ groupId, rackId: env.RACK, metadataMaxAge: 10000, maxWaitTimeInMs: 100, retry });
  await consumer.connect();
  await consumer.subscribe({ topic });
  await consumer.run(options);
  return consumer;
}

// kafkajs reads only in a group.
async function seek() {
  let found;
  const first = new Promise((resolve) => (found = resolve));
  const eachMessage = async ({ partition, message }) => partition === 0 && found(message.offset);
  const consumer = await consume(`${env.GROUP}-seek`, { autoCommit: false, eachMessage });
  consumer.seek({ topic, partition: 0, offset: env.SEEK_OFFSET });
  console.log("sought", await first);
  await consumer.disconnect();
}

async function relay() {
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  await consume(env.GROUP, {
    eachMessage: async ({ partition, message: { key, value, offset } }) => {
      await producer.send({ topic: env.TARGET_TOPIC, messages: [{ key, value }] });
      console.log(`relayed ${partition} ${offset}`);
    },
  });
}

seek().then(relay);
