// The server that the conformance suite's scenarios call, in both eras: `fixture.js http|stdio`.
import { randomBytes, randomUUID } from "node:crypto";
import { serve } from "@hono/node-server";
import * as mcp from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";

const { acceptedContent, fromJsonSchema, inputRequired, inputResponse } = mcp;
const states = mcp.createRequestStateCodec({ key: randomBytes(32) });

const string = { type: "string" };
const object = (properties) => ({ type: "object", properties });
const strings = (...names) => fromJsonSchema(object(Object.fromEntries(names.map((name) => [name, string]))));
const text = (text) => ({ type: "text", text });
const bytes = Buffer.from("some bytes").toString("base64");
const image = { type: "image", mimeType: "image/png", data: bytes };
const embedded = (uri) => ({ type: "resource", resource: { uri, mimeType: "text/plain", text: "Embedded" } });
const result = (...content) => ({ content });
const prompt = (...contents) => ({ messages: contents.map((content) => ({ role: "user", content })) });

const form = (properties) =>
  inputRequired.elicit({ message: "Fill this in", requestedSchema: object(properties) });
const sample = inputRequired.createMessage({ ...prompt(text("Say something")), maxTokens: 10 });
const roots = inputRequired.listRoots();
const userName = form({ name: string });
const confirm = form({ ok: { type: "boolean" } });

// The SDK turns an `input_required` result into requests of the server's own for a legacy client.
async function ask(context, inputRequests, state) {
  const { inputResponses } = context.mcpReq;
  if (Object.keys(inputRequests).every((key) => inputResponse(inputResponses, key).kind !== "missing")) {
    const kept = !state || context.mcpReq.requestState() === state;
    if (kept) return result(text(`${state ?? "Answered"}: ${JSON.stringify(inputResponses)}`));
  }
  return inputRequired({ inputRequests, requestState: state && (await states.mint(state)) });
}

async function log(context) {
  for (const step of ["started", "working", "done"]) await context.mcpReq.log("info", step);
  return result(text("Logged"));
}

const choices = ["option1", "option2"];
const titled = ["value1", "value2"].map((value) => ({ const: value, title: value }));

const tools = {
  test_simple_text: () => result(text("Hello")),
  test_image_content: () => result(image),
  test_audio_content: () => result({ type: "audio", mimeType: "audio/wav", data: bytes }),
  test_embedded_resource: () => result(embedded("test://embedded")),
  test_multiple_content_types: () => result(text("Hello"), image, embedded("test://embedded")),
  test_error_handling: () => ({ ...result(text("It failed")), isError: true }),
  test_tool_with_logging: log,
  test_logging_tool: log,
  async test_tool_with_progress({ mcpReq }) {
    const progressToken = mcpReq._meta?.progressToken;
    for (const progress of progressToken === undefined ? [] : [0, 50, 100]) {
      await mcpReq.notify({
        method: "notifications/progress",
        params: { progressToken, progress, total: 100 },
      });
    }
    // The 1.x client drops progress that arrives in the same read as the result.
    await new Promise((resolve) => setTimeout(resolve, 100));
    return result(text("Done"));
  },
  test_sampling: (context) => ask(context, { sample }),
  test_missing_capability: (context) => ask(context, { sample }),
  test_elicitation: (context) => ask(context, { user: form({ username: string, email: string }) }),
  test_streaming_elicitation: (context) => ask(context, { confirm }),
  test_elicitation_sep1034_defaults: (context) =>
    ask(context, {
      defaults: form({
        name: { ...string, default: "John Doe" },
        age: { type: "integer", default: 30 },
        score: { type: "number", default: 95.5 },
        status: { ...string, enum: ["active", "inactive"], default: "active" },
        verified: { type: "boolean", default: true },
      }),
    }),
  test_elicitation_sep1330_enums: (context) =>
    ask(context, {
      enums: form({
        untitledSingle: { ...string, enum: choices },
        titledSingle: { ...string, oneOf: titled },
        legacyEnum: { ...string, enum: ["opt1"], enumNames: ["One"] },
        untitledMulti: { type: "array", items: { ...string, enum: choices } },
        titledMulti: { type: "array", items: { anyOf: titled } },
      }),
    }),
  test_input_required_result_elicitation: (context) => ask(context, { user_name: userName }),
  test_input_required_result_sampling: (context) => ask(context, { sample }),
  test_input_required_result_list_roots: (context) => ask(context, { roots }),
  test_input_required_result_request_state: (context) => ask(context, { confirm }, "state-ok"),
  test_input_required_result_tampered_state: (context) => ask(context, { confirm }, "untouched"),
  test_input_required_result_multiple_inputs: (context) => ask(context, { userName, sample, roots }, "all"),
  test_input_required_result_multi_round: (context) =>
    context.mcpReq.requestState()
      ? ask(context, { color: form({ color: string }) }, "second")
      : ask(context, { userName }, "first"),
  test_input_required_result_capabilities(context) {
    const { elicitation } = context.mcpReq.envelope[mcp.CLIENT_CAPABILITIES_META_KEY];
    return ask(context, elicitation ? { confirm } : { sample });
  },
};

const schemas = {
  test_header: fromJsonSchema(object({ region: { ...string, "x-mcp-header": "Region" } })),
  json_schema_2020_12_tool: fromJsonSchema({
    $schema: "https://json-schema.org/draft/2020-12/schema",
    $defs: { address: { $anchor: "address", ...object({ city: string }) } },
    ...object({ phone: string, email: string, address: { $ref: "#/$defs/address" } }),
    allOf: [{ anyOf: [{ required: ["phone"] }, { required: ["email"] }] }],
    if: { required: ["address"] },
    then: { required: ["phone"] },
    else: { required: ["email"] },
    additionalProperties: false,
  }),
};

const prompts = {
  test_simple_prompt: [undefined, () => prompt(text("Hello"))],
  test_prompt_with_image: [undefined, () => prompt(image)],
  test_prompt_with_arguments: [strings("arg1", "arg2"), ({ arg1, arg2 }) => prompt(text(`${arg1} ${arg2}`))],
  test_prompt_with_embedded_resource: [
    strings("resourceUri"),
    ({ resourceUri }) => prompt(embedded(resourceUri)),
  ],
  test_input_required_result_prompt: [
    undefined,
    ({ mcpReq }) => {
      const answer = acceptedContent(mcpReq.inputResponses, "topic");
      if (answer) return prompt(text(answer.context));
      return inputRequired({ inputRequests: { topic: form({ context: string }) } });
    },
  ],
};

// Modern HTTP has a server for each request, so its change notices go through the handler's `notify`.
function build(notify) {
  const server = new mcp.McpServer(
    { name: "fixture", version: "1.0.0" },
    {
      capabilities: { logging: {}, completions: {}, resources: { subscribe: true } },
      requestState: { verify: states.verify },
    },
  );
  const triggers = {
    async test_trigger_tool_change() {
      await (notify ? notify.toolsChanged() : server.sendToolListChanged());
      return result(text("Changed"));
    },
    async test_trigger_prompt_change() {
      await (notify ? notify.promptsChanged() : server.sendPromptListChanged());
      return result(text("Changed"));
    },
  };
  for (const [name, run] of Object.entries({ ...tools, ...triggers })) {
    server.registerTool(name, { description: name }, run);
  }
  for (const [name, inputSchema] of Object.entries(schemas)) {
    server.registerTool(name, { description: name, inputSchema }, (args) =>
      result(text(JSON.stringify(args))),
    );
  }
  for (const [name, [argsSchema, get]] of Object.entries(prompts)) {
    server.registerPrompt(name, { description: name, argsSchema }, get);
  }

  const read = (content) => (uri) => ({ contents: [{ uri: uri.href, ...content(uri) }] });
  const plain = read((uri) => ({ mimeType: "text/plain", text: `The text of ${uri}` }));
  const binary = read(() => ({ mimeType: "image/png", blob: bytes }));
  server.registerResource("text", "test://static-text", {}, plain);
  server.registerResource("binary", "test://static-binary", {}, binary);
  server.registerResource("watched", "test://watched-resource", {}, plain);
  server.registerResource("template", new mcp.ResourceTemplate("test://template/{id}/data", {}), {}, plain);

  server.server.setRequestHandler("resources/subscribe", () => ({}));
  server.server.setRequestHandler("resources/unsubscribe", () => ({}));
  server.server.setRequestHandler("completion/complete", () => ({ completion: { values: ["test"] } }));
  return server;
}

function serveHttp() {
  const modern = mcp.createMcpHandler(() => build(modern.notify), { legacy: "reject" });
  const sessions = new Map();

  async function legacy(request) {
    const id = request.headers.get("mcp-session-id");
    if (id) return sessions.get(id)?.handleRequest(request) ?? new Response(null, { status: 404 });
    const transport = new mcp.WebStandardStreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => sessions.set(id, transport),
      onsessionclosed: (id) => sessions.delete(id),
    });
    await build().connect(transport);
    return transport.handleRequest(request);
  }

  const fetch = async (request) =>
    mcp.hostHeaderValidationResponse(request, mcp.localhostAllowedHostnames()) ??
    mcp.originValidationResponse(request, mcp.localhostAllowedOrigins()) ??
    ((await mcp.isLegacyRequest(request)) ? legacy(request) : modern.fetch(request));

  serve({ fetch, hostname: "127.0.0.1", port: 0, overrideGlobalObjects: false }, ({ port }) =>
    console.log(`listening on http://127.0.0.1:${port}/mcp`),
  );
}

if (process.argv[2] === "http") serveHttp();
else serveStdio(() => build());
