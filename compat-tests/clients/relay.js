// kafkajs, as __init__.py describes.

const fs = require("node:fs");
const { Kafka, Partitioners, logLevel } = require("kafkajs");

const env = process.env;
const topic = env.SOURCE_TOPIC;
const kafka = new Kafka({
  brokers: [env.BROKER],
  ssl: { ca: [fs.readFileSync(env.CA_FILE)] },
  sasl: { mechanism: env.MECHANISM.toLowerCase(), username: env.USERNAME, password: env.PASSWORD },
  retry: { retries: 100, maxRetryTime: 500 },
  logLevel: logLevel.ERROR,
});

async function consume(groupId, options) {
  const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 100, retry: { retries: 100, maxRetryTime: 500 } });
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
