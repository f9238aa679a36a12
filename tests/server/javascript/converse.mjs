// Streams a run to its interrupt, resumes it, and prints what the SDK gave as JSON.
import { Client } from "@langchain/langgraph-sdk";

const [apiUrl, skill] = process.argv.slice(2);
const client = new Client({ apiUrl, apiKey: process.env.API_KEY });
const { thread_id: thread } = await client.threads.create();

async function collect(stream) {
  const parts = [];
  for await (const part of stream) parts.push(part);
  return parts;
}

const created = [];
// What the `useStream` hook sends with each message.
const asTheHookDoes = {
  streamMode: ["messages-tuple", "values", "updates", "tools"],
  streamResumable: false,
  onDisconnect: "cancel",
  onRunCreated: (run) => created.push(run.run_id),
};
const stream = (options) => collect(client.runs.stream(thread, skill, { ...asTheHookDoes, ...options }));

const paused = await stream({ input: { given: 1 } });
const resumed = await stream({ input: null, command: { resume: "yes" } });
const rejoined = await collect(client.runs.joinStream(thread, created[1], { lastEventId: resumed[1].id }));
const joined = await client.runs.join(thread, created[1]);
const [batched] = await client.runs.createBatch([{ assistantId: skill, input: { given: 2 } }]);
const stateless = await collect(client.runs.joinStream(null, batched.run_id));

console.log(JSON.stringify({ created, paused, resumed, rejoined, joined, stateless }));
