// The test agents on @a2a-js/sdk 1.x and 0.3. agent_common.py says what they do.

import { AsyncLocalStorage } from "node:async_hooks";
import { randomUUID } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { createInterface } from "node:readline";

import { Message, Part, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from "@a2a-js/sdk";
import * as server from "@a2a-js/sdk/server";
import * as routes from "@a2a-js/sdk/server/express";
import * as oldServer from "a2a-sdk-0.3/server";
import * as oldRoutes from "a2a-sdk-0.3/server/express";
import express from "express";

const report = (event, about, details) => console.log(JSON.stringify({ event, about, ...details }));
const releases = new EventEmitter().setMaxListeners(0);
const headers = new AsyncLocalStorage();

/** How each SDK spells a card, a part and the events. */
const sdks = {
  "js-1": {
    server,
    routes,
    card: (url) => ({
      supportedInterfaces: ["1.0", "0.3"].map((protocolVersion) => ({
        url,
        protocolBinding: "JSONRPC",
        protocolVersion,
      })),
    }),
    part: (part) => Part.toJSON(part),
    message: (text) => {
      const message = { messageId: randomUUID(), role: "ROLE_AGENT", parts: [{ text }] };
      return server.AgentEvent.message(Message.fromJSON(message));
    },
    task: ({ taskId, contextId }, message) => {
      const status = { state: "TASK_STATE_SUBMITTED" };
      const task = Task.fromJSON({ id: taskId, contextId, status });
      return server.AgentEvent.task({ ...task, history: [message] });
    },
    // This SDK wants every turn to begin with the task.
    resumed: (task) => [server.AgentEvent.task(task)],
    status: (ids, name) => {
      const state = `TASK_STATE_${name.toUpperCase().replace("-", "_")}`;
      const status = { state, timestamp: new Date().toISOString() };
      return server.AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ ...ids, status }));
    },
    artifact: (ids, text) => {
      const artifact = { artifactId: randomUUID(), parts: [{ text }] };
      const update = TaskArtifactUpdateEvent.fromJSON({ ...ids, artifact });
      return server.AgentEvent.artifactUpdate(update);
    },
  },
  "js-0.3": {
    server: oldServer,
    routes: oldRoutes,
    card: (url) => ({ url, protocolVersion: "0.3.0" }),
    part: (part) => part,
    message: (text) => {
      const parts = [{ kind: "text", text }];
      return { kind: "message", messageId: randomUUID(), role: "agent", parts };
    },
    task: ({ taskId, contextId }, message) => {
      const status = { state: "submitted" };
      return { kind: "task", id: taskId, contextId, status, history: [message] };
    },
    resumed: () => [],
    status: (ids, state) => {
      return { kind: "status-update", ...ids, status: { state }, final: state !== "working" };
    },
    artifact: (ids, text) => {
      const artifact = { artifactId: randomUUID(), parts: [{ kind: "text", text }] };
      return { kind: "artifact-update", ...ids, artifact };
    },
  },
};

function executor(sdk) {
  const tasks = new Map();
  return {
    async execute({ taskId, contextId, userMessage, task }, bus) {
      const [ids, parts] = [{ taskId, contextId }, userMessage.parts.map(sdk.part)];
      const [order] = JSON.stringify(parts).match(/(quick|hold|mute|ask|say)-\d+/);
      report("got", order, { task: taskId, parts, headers: headers.getStore() });
      if (order.startsWith("say")) return bus.publish(sdk.message(`Done: ${order}`));
      tasks.set(taskId, { ids, order });
      const opening = task ? sdk.resumed(task) : [sdk.task(ids, userMessage)];
      opening.forEach((event) => bus.publish(event));
      bus.publish(sdk.status(ids, "working"));
      if (order.startsWith("ask")) return bus.publish(sdk.status(ids, "input-required"));
      if (!order.startsWith("quick")) await once(releases, order);
      if (!tasks.delete(taskId)) return;
      bus.publish(sdk.artifact(ids, `Done: ${order}`));
      bus.publish(sdk.status(ids, "completed"));
    },
    async cancelTask(taskId, bus) {
      report("canceled", taskId);
      const { ids, order } = tasks.get(taskId);
      tasks.delete(taskId);
      bus.publish(sdk.status(ids, "canceled"));
      releases.emit(order);
    },
  };
}

function muting(request, response, next) {
  const [order] = JSON.stringify(request.body ?? {}).match(/mute-\d+/) ?? [];
  if (order) response.json = () => report("muted", order);
  headers.run(Object.keys(request.headers), next);
}

for (const [name, sdk] of Object.entries(sdks)) {
  const app = express();
  const listener = app.listen(0, "127.0.0.1");
  await once(listener, "listening");
  const url = `http://127.0.0.1:${listener.address().port}/`;
  const card = {
    name: "Test",
    description: "Obeys orders.",
    version: "1.0.0",
    capabilities: { streaming: true, extensions: [] },
    defaultInputModes: ["*/*"],
    defaultOutputModes: ["text/plain"],
    skills: [],
    ...sdk.card(url),
  };
  const { DefaultRequestHandler, InMemoryTaskStore } = sdk.server;
  const { agentCardHandler, jsonRpcHandler, UserBuilder } = sdk.routes;
  const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor(sdk));
  const [legacyCompat, userBuilder] = [{ enabled: true }, UserBuilder.noAuthentication];
  const cardHandler = agentCardHandler({ agentCardProvider: requestHandler, legacyCompat });
  app.use("/.well-known/agent-card.json", cardHandler);
  app.use(express.json(), muting, jsonRpcHandler({ requestHandler, userBuilder, legacyCompat }));
  report("listening", name, { url });
}

for await (const order of createInterface(process.stdin)) releases.emit(order);
process.exit();
