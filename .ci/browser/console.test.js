// A person's day with the console, in order: each test starts where the last one left off.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { once } from "node:events";
import { join } from "node:path";
import { after, afterEach, test } from "node:test";
import { chromium } from "playwright-core";
import { cleanUp, file, Home } from "./world.js";

process.on("exit", cleanUp);
process.on("SIGTERM", () => process.exit(1));

const yilan = new Home("did:csb:acme:origin:yilan");
const agent = (/** @type {string} */ id) => new Home(`did:csb:acme:agent:${id}`);
const [planner, writer, monitor, deployer, library] = [
  agent("planner"),
  agent("writer"),
  agent("monitor"),
  agent("deployer"),
  agent("library"),
];
const [partner, scout] = [new Home("did:csb:globex:origin:owner"), new Home("did:csb:globex:agent:scout")];

yilan.pin(planner, writer, monitor, deployer, library);
deployer.pin(yilan, planner, writer, monitor);
library.pin(yilan, planner, writer, partner, scout);

const planning = file(
  yilan.run("grant", planner.did, "--scope", "release,docs", "--can-delegate", "--for", "7d"),
);
const writing = file(
  planner.run("delegate", writer.did, "--chain", planning, "--scope", "docs", "--level", "request"),
);
const watching = file(yilan.run("grant", monitor.did, "--scope", "incidents", "--for", "30d"));
const scouting = file(partner.run("grant", scout.did, "--scope", "research", "--at", "did:csb:acme"));

const rule = {
  source_scope: "research",
  target_scope: "docs-read",
  translation: "exact",
  effect: "allow",
  auto_map: false,
};
const table = { id: "globex", source_domain: "did:csb:globex", target_domain: "did:csb:acme", rules: [rule] };
library.run("import", file(yilan.run("domain", "declare", "did:csb:globex")));
library.run("import", file(JSON.stringify({ scope_mapping: table })));

/** @param {string} resource @param {...string} flags */
function clash(resource, ...flags) {
  const act = (/** @type {string} */ action) => ["--resource", resource, "--action", action];
  assert.equal(
    planner.instruct(deployer, planning, "--scope", "release", ...act("continue"), ...flags).status,
    "admitted",
  );
  assert.equal(
    monitor.instruct(deployer, watching, "--scope", "incidents", ...act("stop")).status,
    "pending",
  );
}

const write = () =>
  writer.instruct(library, writing, "--scope", "docs", "--resource", "docs/guide", "--action", "update");
assert.equal(write().status, "admitted");
clash("rollout/v2.4");

const serve = (/** @type {Home} */ home, address = "127.0.0.1:0") => home.start("serve", "--listen", address);
const atDeployer = await serve(deployer);
let atLibrary = await serve(library);
const executors = ["--executor", `${deployer.did}=${atDeployer.url}`, "--executor", atLibrary.url];
let launch = await yilan.start("console", ...executors);

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM,
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
  ],
});
const DESKTOP = { width: 1120, height: 720 };
const context = await browser.newContext({
  viewport: DESKTOP,
  locale: "en-GB",
  timezoneId: "UTC",
  permissions: ["clipboard-read", "clipboard-write"],
});
context.setDefaultTimeout(15_000);
const page = await context.newPage();

/** @type {string[]} */
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on(
  "console",
  (message) => /Content Security Policy|Trusted/.test(message.text()) && faults.push(message.text()),
);
page.on("request", (request) => {
  const { referer = "" } = request.headers();
  if (!request.isNavigationRequest() && /secret/.test(request.url() + referer))
    faults.push(`the secret left with ${request.url()}`);
});
afterEach(() => assert.deepEqual(faults.splice(0), []));
after(async () => {
  await browser.close();
  cleanUp();
});

const dialog = page.getByRole("dialog");
const press = (/** @type {string | RegExp} */ name, within = dialog) =>
  within.getByRole("button", { name, exact: true }).first().click();
const sees = (/** @type {string | RegExp} */ text, within = page.locator("body")) =>
  within.getByText(text).first().waitFor();
const [awaiting, tree] = [page.locator("#awaiting"), page.locator("#tree")];
const grantTo = (/** @type {string} */ holder) =>
  tree.getByRole("button", { name: new RegExp(`^${holder}`) }).first();

/** @param {string} name */
async function picture(name) {
  if (!process.env.CSB_SCREENSHOTS) return;
  await page.mouse.move(0, 0);
  await page.screenshot({
    path: join(process.env.CSB_SCREENSHOTS, `${name}.png`),
    fullPage: (await dialog.count()) === 0,
  });
}

/** Tabs to the control called `name`, and presses Enter. @param {RegExp} name */
async function keyTo(name) {
  for (let stops = 0; stops < 40; stops++) {
    await page.keyboard.press("Tab");
    const label = await page.evaluate(() => document.activeElement?.closest("button")?.textContent ?? "");
    if (name.test(label)) return page.keyboard.press("Enter");
  }
  assert.fail(`the keyboard never reaches ${name}`);
}

async function assertFits() {
  const overflowing = await page.evaluate(() =>
    [...document.querySelectorAll("html, .card, dialog, dialog .body")]
      .filter((box) => box.scrollWidth > box.clientWidth)
      .map((box) => box.className || box.tagName),
  );
  assert.deepEqual(overflowing, []);
}

test("is locked until the whole link is opened, and then hides the secret", async () => {
  await page.goto(new URL(launch.url).origin);
  await sees("This console is locked");
  await picture("locked");
  await page.goto(launch.url);
  await sees(yilan.did);
  assert.equal(new URL(page.url()).hash, "");
  await page.reload();
  await sees(yilan.did);
});

test("reads from an executor only once the person has said who it is", async () => {
  await sees("says that it is library");
  await sees("rollout/v2.4");
  assert.equal(await grantTo("writer").count(), 0);
  await picture("unidentified");
  await press("Check", page.locator("main"));
  await sees(library.did, dialog);
  await picture("identify");
  await press("Yes, connect");
  await tree.locator("li", { hasText: "planner" }).locator("li", { hasText: "writer" }).waitFor();
});

test("shows both sides of a conflict, and its decision chain", async () => {
  const [incumbent, newcomer] = await awaiting.locator(".side").allInnerTexts();
  assert.match(incumbent ?? "", /In force.*continue.*yilan → planner.*release/s);
  assert.match(newcomer ?? "", /On hold.*stop.*yilan → monitor.*incidents/s);
  assert.match(await awaiting.locator(".steps").innerText(), /neither's scopes cover.*Escalation/s);
  await page.evaluate(() => document.activeElement instanceof HTMLElement && document.activeElement.blur());
  await picture("console");
});

test("fits a phone, in both languages", async () => {
  assert.equal(scout.instruct(library, scouting, "--scope", "research").status, "pending");
  await sees("The domain globex asks");
  await picture("desktop-en");
  await press("中文", page.locator("body"));
  await page.reload();
  await sees("双方的范围互不包含");
  assert.equal(await page.locator("html").getAttribute("lang"), "zh-Hans");
  await page.emulateMedia({ colorScheme: "dark" });
  await picture("desktop-zh-dark");
  await page.emulateMedia({ colorScheme: "light" });

  await page.setViewportSize({ width: 360, height: 740 });
  for (const [code, event, other] of /** @type {const} */ ([
    ["zh", "已获准", "English"],
    ["en", "was admitted", null],
  ])) {
    await assertFits();
    await picture(`phone-${code}`);
    await grantTo("planner").click();
    await sees(event, dialog);
    await assertFits();
    await picture(`phone-${code}-grant`);
    await page.keyboard.press("Escape");
    if (other) await press(other, page.locator("body"));
  }
  await page.setViewportSize(DESKTOP);
});

test("decides a conflict by keyboard alone", async () => {
  await keyTo(/^Side with monitor$/);
  assert.match(
    await dialog.innerText(),
    /Upheld\s+stop.*monitor.*Overruled\s+continue.*Counts only at\s+deployer/s,
  );
  await picture("decide");
  // The focus starts on nothing that signs.
  await page.keyboard.press("Enter");
  assert.equal(JSON.parse(deployer.run("--json", "conflict", "list")).open.length, 1);
  await keyTo(/^Sign decision$/);
  await sees("It has arrived", dialog);
  const { open, settled } = JSON.parse(deployer.run("--json", "conflict", "list"));
  assert.deepEqual([open, settled[0].conflict_log.winner], [[], "newcomer"]);
  await keyTo(/^Close$/);
  await awaiting.locator(".conflict").waitFor({ state: "detached" });
});

test("confirms a mapping", async () => {
  await press("Treat as docs-read", awaiting);
  await sees("counts at this executor only", dialog);
  await press("Sign confirmation");
  await sees("It has arrived", dialog);
  await press("Close");
  await sees("Nothing is waiting for you.");
  assert.equal(scout.instruct(library, scouting, "--scope", "research").status, "admitted");
});

test("signs what the dialog showed, whatever has been heard since", async () => {
  const markup = '<img src=x onerror="alert(1)">';
  clash("first", "--args", JSON.stringify({ note: `${markup}\u202etxt` }));
  await sees("<img src=x onerror", awaiting);
  assert.match(await awaiting.innerText(), /\\u\{202e\}txt/);
  assert.equal(await page.locator("main img").count(), 0);

  await press("Side with planner", awaiting);
  const shown = await dialog.innerText();
  clash("second");
  await sees("second", awaiting);
  assert.equal(await dialog.innerText(), shown);
  await press("Sign decision");
  await sees("It has arrived", dialog);
  const [, claims = ""] = (await dialog.getByRole("textbox").inputValue()).split(".");
  const { aud, conflict_id, side } = JSON.parse(Buffer.from(claims, "base64url").toString());
  assert.deepEqual(
    [aud, conflict_id, side].filter((claim) => !shown.includes(claim)),
    [],
  );
  await press("Close");
});

test("grants, keeping what was typed when the terms are refused", async () => {
  await press("New grant", tree);
  await dialog.getByLabel("Holder", { exact: true }).fill("writer");
  await dialog.getByLabel("Scopes").fill(" blog，news ");
  await dialog.getByLabel("Level").selectOption("override");
  await press("Review");
  await sees("Only a global grant can give override", dialog);
  await picture("grant-form");
  await dialog.getByLabel("Level").selectOption("execute");
  await dialog.getByText("More limits").click();
  await dialog.getByLabel("Resource").fill("site/posts");
  await press("Review");
  await sees('{"resource":{"prefix":"site/posts"}}', dialog);
  await picture("grant-review");
  assert.equal(JSON.parse(yilan.run("--json", "list")).length, 2);
  await press("Sign grant");
  const [download] = await Promise.all([page.waitForEvent("download"), press("Save as file")]);
  const chain = file(readFileSync(await download.path(), "utf8"));
  await press("Close");
  const post = (/** @type {string} */ resource) =>
    writer.instruct(library, chain, "--scope", "news", "--resource", resource, "--action", "post");
  assert.equal(post("site/posts/1").status, "admitted");
  assert.throws(() => post("site/admin"), /constraint_violation/);
});

test("shows where a revocation has not arrived, and delivers it later", async () => {
  await atLibrary.stop();
  await grantTo("planner").click();
  await sees("Events at library are missing", dialog);
  await sees("conflicted with another", dialog);
  await picture("timeline");
  await press("Revoke…");
  assert.match(await dialog.innerText(), /Also ends for\s+writer/);
  await picture("revoke");
  await press("Sign revocation");
  await sees("has no effect where it has not arrived", dialog);
  assert.match(await dialog.locator(".deliveries").innerText(), /deployer\s+Arrived\s+library\s+Not arrived/);
  await picture("undelivered");
  await press("Copy statement");
  await sees("Copied", dialog);
  const copied = await page.evaluate(() => navigator.clipboard.readText());
  assert.match(deployer.run("import", file(copied)), /revoked.*nothing changed/);
  assert.equal(planner.instruct(deployer, planning, "--scope", "release").code, "revoked");
  assert.equal(write().status, "admitted");
  await sees("Still active at library", tree);
  await press("Close");
  await picture("stuck");

  await press("Review", page.locator(".banners"));
  const [retried] = await Promise.all([page.waitForResponse("**/api/retry"), press("Send again")]);
  assert.equal((await retried.json()).token, copied);
  atLibrary = await serve(library, new URL(atLibrary.url).host);
  await sees("It has arrived at every executor", dialog);
  await press("Close");
  assert.equal(write().code, "revoked");
});

test("cannot be driven or framed by a page from another origin", async () => {
  const site = createServer((_, response) =>
    response.setHeader("content-type", "text/html").end("<p>Another site"),
  );
  await once(site.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (site.address());
  const other = await context.newPage();
  await other.goto(`http://127.0.0.1:${port}/`);
  const before = yilan.run("--json", "list");
  const outcomes = await other.evaluate(
    async ({ link, holder }) => {
      const body = JSON.stringify({ holder, scope: ["*"], level: "execute", seconds: 60 });
      // Even with the secret.
      const headers = { authorization: `Bearer ${link.split("=")[1]}` };
      const post = (/** @type {RequestMode} */ mode) =>
        fetch(new URL("/api/grant", link), { method: "POST", mode, headers, body }).then(
          (response) => response.ok,
          () => false,
        );
      const frame = Object.assign(document.createElement("iframe"), { src: link });
      await new Promise((loaded) => document.body.appendChild(frame).addEventListener("load", loaded));
      return [await post("cors"), await post("no-cors")];
    },
    { link: launch.url, holder: writer.did },
  );
  assert.deepEqual(outcomes, [false, false]);
  assert.equal(await other.frameLocator("iframe").locator("#page").count(), 0);
  assert.equal(yilan.run("--json", "list"), before);
  await other.close();
  site.close().closeAllConnections();
});

test("says when it has stopped, and works on its own home alone", async () => {
  const { status, printed } = await launch.stop();
  assert.equal(status, 0);
  assert.equal(printed.split(new URL(launch.url).hash).length, 2, "the secret is printed once, in the link");
  await sees("The console is not answering");

  launch = await yilan.start("console", "--listen", new URL(launch.url).host);
  await sees("This console is locked");
  await page.goto(launch.url);
  await sees("None is connected");
  await grantTo("monitor").click();
  await press("Revoke…");
  await press("Sign revocation");
  await sees("No executor is connected", dialog);
  await press("Close");
  await picture("alone");
  await press("Hide ended", tree);
  assert.deepEqual(await tree.locator(".holder").allInnerTexts(), ["writer"]);
});

test("filters a long tree, and keeps what is being typed", async () => {
  for (let n = 0; n < 10; n++) yilan.run("grant", `did:csb:acme:agent:temp${n}`, "--scope", `jobs/${n}`);
  await tree.getByRole("searchbox").fill(" JOBS/7");
  await page.waitForResponse("**/api/view");
  await grantTo("temp7").waitFor();
  assert.deepEqual(await tree.locator(".holder").allInnerTexts(), ["temp7"]);
  assert.equal(await page.locator("input:focus").inputValue(), " JOBS/7");
});
