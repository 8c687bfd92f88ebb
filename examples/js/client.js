// Sends one signed instruction with the official @a2a-js/sdk client.

import { randomUUID } from "node:crypto";
import { parseArgs } from "node:util";

import { Message, SendMessageRequest, TaskState } from "@a2a-js/sdk";
import {
  ClientFactory,
  DefaultAgentCardResolver,
  JsonRpcTransportFactory,
} from "@a2a-js/sdk/client";

import { loadSigner } from "./csb-sign.js";

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    url: { type: "string", default: "http://127.0.0.1:8470" },
    executor: { type: "string" },
    scope: { type: "string", multiple: true },
    document: { type: "string" },
    key: { type: "string" },
    chain: { type: "string" },
    a2a: { type: "string", default: "1.0" },
    stream: { type: "boolean" },
  },
});
const { executor, scope, document, key, chain } = values;
if (!executor || !scope || !document || !key || !chain || positionals.length !== 1) {
  console.error(
    "usage: node client.js TEXT --executor DID --scope SCOPE --document FILE --key FILE" +
      " --chain FILE [--url URL] [--a2a 1.0|0.3] [--stream]",
  );
  process.exit(2);
}

const card = await new DefaultAgentCardResolver().resolve(values.url);
card.supportedInterfaces = card.supportedInterfaces.filter((i) => i.protocolVersion === values.a2a);
const transports = [new JsonRpcTransportFactory({ legacyCompat: { enabled: true } })];
const client = await new ClientFactory({ transports }).createFromAgentCard(card);

const sign = await loadSigner({ document, key, chain });
const parts = [{ text: positionals[0] }];
const message = Message.fromJSON({ messageId: randomUUID(), role: "ROLE_USER", parts });
const request = {
  ...SendMessageRequest.fromJSON({}),
  message: await sign(message, { executor, scope }),
};

process.exitCode = 1;
if (values.stream) {
  for await (const { payload } of client.sendMessageStream(request)) {
    if (payload) show(payload.value);
  }
} else {
  show(await client.sendMessage(request));
}

/** @param {NonNullable<import("@a2a-js/sdk").StreamResponse["payload"]>["value"]} answer */
function show(answer) {
  if ("parts" in answer) {
    console.log(text(answer));
    process.exitCode = 0;
  } else if ("artifact" in answer) {
    console.log(text(answer.artifact));
  } else if (answer.status) {
    if ("artifacts" in answer) answer.artifacts.forEach((artifact) => console.log(text(artifact)));
    console.log(TaskState[answer.status.state], text(answer.status.message));
    process.exitCode = answer.status.state === TaskState.TASK_STATE_COMPLETED ? 0 : 1;
  }
}

/** @param {{ parts: import("@a2a-js/sdk").Part[] } | undefined} holder */
function text(holder) {
  const contents = holder?.parts.map((part) => part.content) ?? [];
  return contents.flatMap((content) => (content?.$case === "text" ? content.value : [])).join("\n");
}
