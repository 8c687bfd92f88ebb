import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, readdir, readFile, rm } from "node:fs/promises";
import { join, relative } from "node:path";
import { describe, it } from "node:test";
import { clients } from "./clients.js";
import { allowAll, everything, fixture, official, World } from "./world.js";

const transports = ["stdio", "http"];
const verdict = (result) => result._meta?.["csb/verdict"];

const policy = (folder) => `
[[rules]]
action = "write_file"
args.path = { path = "${folder}" }
args.content = {}

[[rules]]
action = "move_file"
args.source = { path = "${folder}" }
args.destination = { path = "${folder}" }

[[rules]]
action = "create_directory"
args.path = { path = "${folder}" }
approval = true
`;

async function files(folder) {
  const entries = await readdir(folder, { recursive: true, withFileTypes: true });
  return entries.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name));
}

async function succeeds(call) {
  const result = await call;
  assert.ok(!result.isError, JSON.stringify(result));
  return result;
}

async function fails(call, expected) {
  const result = await call;
  assert.equal(result.isError, true, JSON.stringify(result));
  assert.partialDeepStrictEqual(verdict(result), expected);
  return verdict(result);
}

async function staysInOneFolder(world, connect, transport, size) {
  const wide = world.path("wide");
  const inside = `${wide}/notes`;
  for (const folder of ["notes", "notes-old", "other"]) await mkdir(`${wide}/${folder}`, { recursive: true });
  const server = await world.wrap(transport, policy(inside), [...official("server-filesystem"), wide]);
  const client = await connect(world, server);
  const refused = (name, args, code = "constraint_violation") =>
    fails(client.call(name, args), { status: "refused", code });

  const { tools } = await client.list();
  assert.deepEqual(tools.map((tool) => tool.name).sort(), ["create_directory", "move_file", "write_file"]);

  await succeeds(client.call("write_file", { path: `${inside}/draft`, content: "错别字 🌸" }));
  await succeeds(client.call("move_file", { source: `${inside}/draft`, destination: `${inside}/final` }));
  assert.equal(await readFile(`${inside}/final`, "utf8"), "错别字 🌸");

  for (const path of [`${wide}/x`, `${wide}/other/x`, `${inside}/../other/x`, `${inside}-old/x`, "x"]) {
    await refused("write_file", { path, content: "Outside" });
    await refused("move_file", { source: `${inside}/final`, destination: path });
  }
  await refused("edit_file", { path: `${inside}/final`, edits: [{ oldText: "🌸", newText: "" }] });

  const create = () => client.call("create_directory", { path: `${inside}/new` });
  const waiting = await fails(create(), { status: "pending" });
  assert.ok(!existsSync(`${inside}/new`));
  assert.match(await world.csb("home", "approvals"), /notes\/new/);
  await world.csb("home", "approve", waiting.instruction_id);
  assert.ok(!existsSync(`${inside}/new`), "it ran with no client waiting");
  await succeeds(create());
  await rm(`${inside}/new`, { recursive: true });
  const again = await fails(create(), { status: "pending" });
  assert.notEqual(again.instruction_id, waiting.instruction_id);
  assert.ok(!existsSync(`${inside}/new`));

  const secret = randomBytes(15).toString("hex");
  const content = secret.repeat(size / secret.length);
  await succeeds(client.call("write_file", { path: `${inside}/large`, content }));
  assert.ok((await readFile(`${inside}/large`, "utf8")) === content, "the large file differs");
  await refused("write_file", { path: `${wide}/large`, content });
  const kept = await files(world.path("home"));
  assert.notEqual(kept.length, 0);
  // The secret's length is a multiple of 3, so one of these is in its Base64 at any offset.
  const spellings = [secret, ...[0, 1, 2].map((start) => btoa(content.slice(start, start + secret.length)))];
  for (const file of kept) {
    const bytes = await readFile(file);
    assert.ok(!spellings.some((spelling) => bytes.includes(spelling)), `${file} holds the content`);
  }

  assert.deepEqual((await files(wide)).map((file) => relative(wide, file)).sort(), [
    "notes/final",
    "notes/large",
  ]);
  await world.csb("home", "audit", "verify");
}

// The filesystem server is legacy only, so the fixture stands in for a modern one.
async function speaksModern(world, connect, transport, upstream) {
  const server = upstream === "http" ? await world.listen(fixture("http")) : fixture("stdio");
  const client = await connect(world, await world.wrap(transport, allowAll, server));
  const said = async (name, args) => (await succeeds(client.call(name, args))).content[0].text;
  assert.equal(client.protocol, "2026-07-28");
  await client.list();
  assert.equal(await said("test_header", { region: " Zürich" }), '{"region":" Zürich"}');
  assert.match(await said("test_input_required_result_elicitation", {}), /Ada/);
  assert.match(await said("test_input_required_result_multi_round", {}), /^second.*blue/);
}

const check = (name, steps, ...args) =>
  it(name, { timeout: 120_000 }, async (test) => steps(await World.create(test), ...args));

describe("the filesystem server, wrapped, writes in one folder only", { concurrency: 2 }, () => {
  Object.entries(clients).forEach(([name, connect], index) => {
    for (const transport of everything ? transports : [transports[index % 2]]) {
      // A debug build takes seconds over 3 MB, so a plain run sends that once.
      const size = everything || index === 2 ? 3_000_000 : 3_000;
      check(`${name}, over ${transport}`, staysInOneFolder, connect, transport, size);
    }
  });
});

describe("a modern server, wrapped, gets its headers and its input", { concurrency: 2 }, () => {
  ["Python 2.4.1", "TypeScript 2.6.0, negotiating"].forEach((name, index) => {
    for (const transport of everything ? transports : [transports[index]]) {
      for (const upstream of everything ? transports : [transports[1 - index]]) {
        check(`${name}, over ${transport}, to ${upstream}`, speaksModern, clients[name], transport, upstream);
      }
    }
  });
});
