// The console of a home that `csb mcp wrap` has made for itself.

import assert from "node:assert/strict";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { DESKTOP, openScreen } from "./screen.js";
import { file, Home } from "./world.js";

const POLICY = `
[[rules]]
action = "pay"
args.amount = { min = 1, max = 10 }
spend.money = "amount"

[[rules]]
action = "pay"
args.amount = { min = 1 }
spend.money = "amount"
approval = true

[budgets.money]
total = 100
`;

const SERVER = `
require("readline").createInterface(process.stdin).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  const result = method === "initialize"
    ? { protocolVersion: params.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "bank", version: "1" } }
    : { content: [{ type: "text", text: "paid" }] };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
});
`;

test("the four questions need no set-up in a home that wrap has made", async () => {
  const home = new Home("did:csb:local:origin:me", true);
  const wrap = home.spawn(
    "mcp",
    "wrap",
    "--policy",
    file(POLICY),
    "--name",
    "bank",
    "--",
    process.execPath,
    "-e",
    SERVER,
  );
  const answers = createInterface(wrap.stdout)[Symbol.asyncIterator]();
  let id = 0;
  const call = async (/** @type {string} */ method, /** @type {object} */ params) => {
    wrap.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id: ++id, method, params })}\n`);
    return /** @type {string} */ ((await answers.next()).value);
  };
  const pay = (/** @type {number} */ amount) => call("tools/call", { name: "pay", arguments: { amount } });
  await call("initialize", {
    protocolVersion: "2025-06-18",
    capabilities: {},
    clientInfo: { name: "host", version: "1" },
  });
  assert.match(await pay(5), /paid/);
  const held = pay(60);

  const { page, main, dialog, press, sees, card, go, leave, check } = await openScreen({ viewport: DESKTOP });
  await page.goto((await home.start("console")).url);
  await press("Approve", card("bank asks to pay"));
  await press("Approve");
  await sees("Approved by you", dialog);
  await leave();
  // A call that was answered before its approval runs when it comes again.
  assert.match(/paid/.test(await held) ? "paid" : await pay(60), /paid/);

  await go("Activity");
  await sees("Done", card("60"));
  await check("wrap-activity");
  await go("Grants");
  await sees("35 left of 100 in all", card("you → bank"));
  await check("wrap-grants");

  await go("Stop");
  await press("Stop bank", main);
  await press("Stop everywhere");
  await sees("It is stopped everywhere, and none of its work is running");
  assert.match(await pay(5), /revoked/);
});
