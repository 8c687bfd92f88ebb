// Makes calls with the @a2a-js/sdk client and the example signer, as clients.py asks on the
// standard input. Each answer goes to the standard output, as a line of JSON.

import { createInterface } from "node:readline";

import { Message, SendMessageRequest, StreamResponse } from "@a2a-js/sdk";
import {
  ClientFactory,
  DefaultAgentCardResolver,
  JsonRpcTransportFactory,
} from "@a2a-js/sdk/client";

import { loadSigner } from "../csb-sign.js";

const legacyCompat = { enabled: true };
const cards = new Map();

async function connect({ url, card_url, a2a }, interceptors) {
  if (!cards.has(card_url)) {
    cards.set(card_url, new DefaultAgentCardResolver({ legacyCompat }).resolve(card_url));
  }
  const card = await cards.get(card_url);
  const supportedInterfaces = card.supportedInterfaces
    .filter((it) => it.protocolVersion.startsWith(a2a))
    .map((it) => ({ ...it, url: url ?? it.url }));
  const transports = [new JsonRpcTransportFactory({ legacyCompat })];
  const factory = new ClientFactory({ transports, clientConfig: { interceptors } });
  return factory.createFromAgentCard({ ...card, supportedInterfaces });
}

async function* answers(call) {
  const { method, executor, instruction } = call;
  const sign = await loadSigner(call.holder);
  const client = await connect(call, call.has_token ? [sign.interceptor(executor)] : []);
  const options = { serviceParameters: call.headers };
  const whole = (value) => ({ payload: { $case: "id" in value ? "task" : "message", value } });
  const task = { id: call.task, tenant: "" };
  if (method === "get") return yield whole(await client.getTask(task, options));
  if (method === "cancel") return yield whole(await client.cancelTask(task, options));
  if (method === "subscribe") return yield* client.resubscribeTask(task, options);

  const unsigned = Message.fromJSON(call.message);
  // `fromJSON` takes null for no content.
  for (const part of unsigned.parts) part.content ??= { $case: "data", value: null };
  const a2a = call.names_version ? client.protocolVersion : undefined;
  const message = await sign(unsigned, { executor, scope: ["docs"], instruction, a2a });
  const configuration = { returnImmediately: method === "start" };
  const request = { ...SendMessageRequest.fromJSON({ configuration }), message };
  if (method === "stream") return yield* client.sendMessageStream(request, options);
  yield whole(await client.sendMessage(request, options));
}

async function perform(call) {
  const say = (answer) => console.log(JSON.stringify({ id: call.id, answer }));
  try {
    for await (const event of answers(call)) say(StreamResponse.toJSON(event));
  } catch (error) {
    say({ error: `${error.name}: ${error.message}` });
  }
  say(null);
}

process.on("warning", ({ message }) => console.log(JSON.stringify({ warning: message })));
for await (const line of createInterface(process.stdin)) perform(JSON.parse(line));
process.exit();
