// Sends one signed instruction with the official @a2a-js/sdk client.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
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
    // Take the task's id at once, then poll, or with --stream subscribe.
    long: { type: "boolean" },
  },
});
const { executor, scope, document, key, chain } = values;
if (!executor || !scope || !document || !key || !chain || positionals.length !== 1) {
  console.error(
    "usage: node client.js TEXT --executor DID --scope SCOPE --document FILE --key FILE" +
      " --chain FILE [--url URL] [--a2a 1.0|0.3] [--stream] [--long]",
  );
  process.exit(2);
}

const sign = await loadSigner({ document, key, chain });
const legacyCompat = { enabled: true };
const card = await new DefaultAgentCardResolver({ legacyCompat }).resolve(values.url);
card.supportedInterfaces = card.supportedInterfaces.filter((i) =>
  i.protocolVersion.startsWith(values.a2a),
);
const client = await new ClientFactory({
  transports: [new JsonRpcTransportFactory({ legacyCompat })],
  clientConfig: { polling: values.long, interceptors: [sign.interceptor(executor)] },
}).createFromAgentCard(card);

const parts = [{ text: positionals[0] }];
const message = Message.fromJSON({ messageId: randomUUID(), role: "ROLE_USER", parts });
const request = {
  ...SendMessageRequest.fromJSON({}),
  message: await sign(message, { executor, scope, a2a: client.protocolVersion }),
};

process.exitCode = 1;
if (values.long) {
  const answer = await client.sendMessage(request);
  show(answer);
  if ("id" in answer && isRunning(answer)) await follow(answer.id);
} else if (values.stream) {
  for await (const { payload } of client.sendMessageStream(request)) {
    if (payload) show(payload.value);
  }
} else {
  show(await client.sendMessage(request));
}

/**
 * Shows a task until it ends or asks. Only its chain and its Origin may read it.
 *
 * @param {string} id
 */
async function follow(id) {
  if (values.stream) {
    try {
      for await (const { payload } of client.resubscribeTask({ id, tenant: "" })) {
        if (!payload) continue;
        show(payload.value);
        if ("status" in payload.value && !isRunning(payload.value)) return;
      }
    } catch {
      // A task that has ended takes no subscriber. A poll shows that, or the fault.
    }
  }
  for (;;) {
    const task = await client.getTask({ id, tenant: "" });
    if (!isRunning(task)) return show(task);
    await sleep(500);
  }
}

/** @param {{ status: import("@a2a-js/sdk").TaskStatus | undefined }} task */
function isRunning({ status }) {
  const { TASK_STATE_SUBMITTED, TASK_STATE_WORKING } = TaskState;
  return status?.state === TASK_STATE_SUBMITTED || status?.state === TASK_STATE_WORKING;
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
