// The official clients behind one face. Each takes a URL or a command, and fills in any form it is sent.
import assert from "node:assert/strict";
import * as v2 from "@modelcontextprotocol/client";
import { StdioClientTransport as StdioV2 } from "@modelcontextprotocol/client/stdio";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { here } from "./world.js";

const v1 = {
  Client,
  Stdio: StdioClientTransport,
  Http: StreamableHTTPClientTransport,
  elicit: ElicitRequestSchema,
};
const current = {
  Client: v2.Client,
  Stdio: StdioV2,
  Http: v2.StreamableHTTPClientTransport,
  elicit: "elicitation/create",
};

const typescript = (sdk, options) => async (world, server) => {
  const client = new sdk.Client(
    { name: "test", version: "1.0.0" },
    { capabilities: { elicitation: {} }, ...options },
  );
  client.setRequestHandler(sdk.elicit, () => ({ action: "accept", content: { name: "Ada", color: "blue" } }));
  world.atEnd(() => client.close());
  await client.connect(
    Array.isArray(server)
      ? new sdk.Stdio({ command: server[0], args: server.slice(1), stderr: "ignore" })
      : new sdk.Http(new URL(server)),
  );
  return {
    protocol: client.getNegotiatedProtocolVersion?.(),
    list: () => client.listTools(),
    call: (name, args) => client.callTool({ name, arguments: args }),
  };
};

const python = (version, packages) => async (world, server) => {
  const { child, exited, line } = world.start([here("venv/bin/python"), here("client.py")], {
    PYTHONPATH: packages,
  });
  world.atEnd(() => {
    child.stdin.end();
    return exited;
  });
  async function ask(message) {
    child.stdin.write(`${JSON.stringify(message)}\n`);
    return JSON.parse(await line());
  }
  const { sdk, protocol } = await ask(server);
  assert.equal(sdk, version);
  return { protocol, list: () => ask(null), call: (name, args) => ask({ name, arguments: args }) };
};

export const clients = {
  "Python 2.4.1": python("2.4.1", ""),
  "Python 1.30.0": python("1.30.0", here("python-1")),
  "TypeScript 1.32.3": typescript(v1),
  "TypeScript 2.6.0": typescript(current),
  "TypeScript 2.6.0, negotiating": typescript(current, { versionNegotiation: { mode: "auto" } }),
};
