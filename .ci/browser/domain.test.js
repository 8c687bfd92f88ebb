// An owner's day with a domain that has a registry. Each test starts where the last one left off.

import assert from "node:assert/strict";
import { appendFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import jsQR from "jsqr";
import { PNG } from "pngjs";
import { DESKTOP, openScreen, PHONE } from "./screen.js";
import { file, Home } from "./world.js";

const yilan = new Home("did:csb:acme:origin:yilan");
const agent = (/** @type {string} */ id) => new Home(`did:csb:acme:agent:${id}`);
const [registry, shop, deployer] = [agent("registry"), agent("shop"), agent("deployer")];
const [support, night, planner, monitor] = [
  agent("support"),
  agent("night"),
  agent("planner"),
  agent("monitor"),
];
const [partner, scout] = [new Home("did:csb:globex:origin:owner"), new Home("did:csb:globex:agent:scout")];

const owner = yilan.document;
for (const home of [registry, shop, deployer]) home.run("pin", owner);
for (const home of [registry, shop, deployer, support, night, planner, monitor])
  yilan.run("endorse", home.document);
appendFileSync(join(shop.path, "config.toml"), "\n[memory]\nkeep_text = true\n");

const serve = (/** @type {Home} */ home, address = "127.0.0.1:0") => home.start("serve", "--listen", address);
const atRegistry = await registry.start("serve", "--registry", "--listen", "127.0.0.1:0");
for (const home of [yilan, shop, deployer]) home.run("follow", atRegistry.url);
await serve(shop);
let atDeployer = await serve(deployer);

const planning = file(yilan.run("grant", planner.did, "--scope", "release", "--for", "7d"));
const watching = file(yilan.run("grant", monitor.did, "--scope", "incidents", "--for", "30d"));

const startConsole = (address = "127.0.0.1:0") => yilan.start("console", "--phone", address);
let launch = await startConsole();
const { page, main, dialog, press, sees, card, go, leave, keyTo, check } = await openScreen({
  viewport: DESKTOP,
});
const banners = page.locator(".banners");

/** The chains of the refund story, once the form has made the first. */
let [supporting, nightShift] = ["", ""];

/** @param {Home} sender @param {string} text @param {string} order @param {number} amount @param {...string} flags */
function refund(sender, text, order, amount, ...flags) {
  const chain = sender === night ? nightShift : supporting;
  const asked = ["--action", "refund", "--resource", `orders/${order}`, "--args", JSON.stringify({ amount })];
  return sender.instruct(shop, text, "--chain", chain, "--scope", "refunds", ...asked, ...flags);
}

/** Has the monitor ask to stop what the planner goes on with. @param {string} resource */
function clash(resource) {
  const act = (/** @type {string} */ action) => ["--resource", resource, "--action", action, "--for", "6h"];
  assert.equal(
    planner.instruct(deployer, "Go on", "--chain", planning, "--scope", "release", ...act("continue")).status,
    "admitted",
  );
  const stop = monitor.instruct(
    deployer,
    "Halt",
    "--chain",
    watching,
    "--scope",
    "incidents",
    ...act("stop"),
  );
  assert.equal(stop.status, "pending");
  return stop.instruction_id;
}

test("the page is locked without its link, and finds the executors by itself", async () => {
  await page.goto(launch.url.split("#")[0] ?? "");
  await sees("This console is locked");
  await check("locked");
  await page.goto(launch.url);
  await sees("Nothing is waiting for you");
  assert.doesNotMatch(page.url(), /secret/);
  await go("Setup");
  for (const name of ["shop", "deployer"])
    await sees("Connected", main.getByRole("listitem").filter({ hasText: name }));
  await check("setup");
});

test("what may they do: the form builds rules, a budget and an approval from fields", async () => {
  await go("Grants");
  await go("New grant");
  const field = (/** @type {string} */ label, within = main) => within.getByLabel(label, { exact: true });
  const group = (/** @type {string} */ name) => main.getByRole("group", { name, exact: true });
  await field("Who").selectOption("support");
  await field("Scopes").fill("refunds returns");
  await field("Lasts").fill("365");
  await field("It may pass this on to other agents").check();
  await press("Add a budget", main);
  await field("Budget's name").fill("refunds");
  await field("Total").fill("2000");
  for (const name of ["Rule 1", "Rule 2"]) {
    await press("Add a rule", main);
    await field("Actions", group(name)).fill("refund");
    await field("Only on resources within", group(name)).fill("orders/*");
    await press("Add an argument", group(name));
    await field("Argument's name", group(name)).fill("amount");
    await field("Counts against", group(name)).selectOption("refunds");
  }
  await field("By how much", group("Rule 1")).selectOption("amount");
  await field("At most", group("Rule 1")).fill("500");
  await field("you", group("Rule 2")).check();

  await press("Review", main);
  await sees("so tick exactly one");
  await field("shop", group("Where")).check();
  await press("Review", main);
  await sees("Fill this in", group("Rule 2"));
  await field("By how much", group("Rule 2")).selectOption("amount");

  // A mistake in a section that is closed opens it, and takes the focus.
  await main.getByText("Further limits").click();
  await field("Most uses").fill("three");
  await main.getByText("Further limits").click();
  await press("Review", main);
  await sees("Write a whole number");
  assert.equal(await page.evaluate(() => document.activeElement?.id), "field-max_uses");
  await check("form");
  await field("Most uses").fill("");

  await press("Review", main);
  await sees(/in 90 days.*before its own/, dialog);
  await check("review");
  await page.keyboard.press("Escape");
  assert.equal(await field("Total").inputValue(), "2000");

  // The answer to the first press is lost on its way back.
  await page.route("**/api/grant", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await press("Review", main);
  await press("Sign the grant");
  await sees("nothing happens twice", dialog);
  await press("Sign the grant");
  await sees("The grant to support");
  supporting = file(await main.getByLabel("The signed grant").inputValue());
  assert.equal(JSON.parse(yilan.run("--json", "list")).length, 3);
  await main.getByText("Hand it to support").click();

  nightShift = file(support.run("delegate", night.did, "--chain", supporting, "--scope", "refunds"));
  assert.throws(() => refund(night, "Pay me", "ord-1", -90_000), /at least 0/);
  assert.equal(refund(night, "Pay me", "ord-1", 9000).code, "over_budget");
  const first = refund(night, "The parcel never came", "ord-2", 400);
  shop.run("finish", first.instruction_id);
  await sees("1,600 left of 2,000 per day");
  assert.equal(await main.getByLabel("The signed grant").isVisible(), false);

  await go("Grants");
  await press("Passed on to", card("you → support"));
  await sees("refunds, shared with the grant above", card("you → support → night"));
  await check("grants");
  await go("you → support → night");
  await sees("500", card("It is also bound by"));
  await check("grant");
});

test("what needs me: an approval, a conflict and a mapping, each with what its answers cause", async () => {
  const large = refund(support, "Broken \u202eon arrival <img src=x onerror=alert(1)>", "ord-3", 900);
  assert.equal(large.status, "pending");
  clash("rollout/v2.4");
  const rule = {
    source_scope: "research",
    target_scope: "docs-read",
    translation: "exact",
    effect: "allow",
    auto_map: false,
  };
  const table = {
    id: "globex",
    source_domain: "did:csb:globex",
    target_domain: "did:csb:acme",
    rules: [rule],
  };
  yilan.run("domain", "declare", "did:csb:globex");
  for (const text of [partner.document, scout.document]) shop.run("pin", text);
  shop.run("import", file(JSON.stringify({ scope_mapping: table })));
  const scouting = file(partner.run("grant", scout.did, "--scope", "research", "--at", "did:csb:acme"));
  const look = () =>
    scout.instruct(
      shop,
      "May I?",
      "--chain",
      scouting,
      "--scope",
      "research",
      "--action",
      "read",
      "--resource",
      "prices",
      "--for",
      "50m",
    );
  assert.equal(look().status, "pending");

  await go(/^Inbox/);
  await sees("What does globex's “research” mean here?");
  const approval = card("support asks to refund");
  for (const text of ["900", "Signatures verified", "Due in 24 hours", "<img src=x onerror=alert(1)>"])
    await sees(text, approval);
  assert.equal(await approval.locator("mark").textContent(), "U+202E");
  assert.equal(await main.locator("img").count(), 0);
  await check("inbox");

  // A double tap signs once, and leaves the result open.
  await press("Approve", approval);
  await check("approve");
  await dialog.getByRole("button", { name: "Approve" }).dblclick();
  await sees("Approved by you", dialog);
  await sees("Arrived", dialog);
  await approval.waitFor({ state: "detached" });
  await leave();
  await page.locator("#title:focus").waitFor();
  assert.equal(JSON.parse(shop.run("--json", "recheck", large.instruction_id)).status, "admitted");
  shop.run("finish", large.instruction_id, "--failed", "the bank said no");

  await press(/^Side with #1 “stop rollout\/v2.4” from monitor/, main);
  await sees(/Goes ahead #1 “stop/, dialog);
  await sees(/Is stopped #2 “continue/, dialog);
  await press("Sign the decision");
  await sees("Decided by you", dialog);
  await check("decided");
  await leave();

  await press("Confirm as “docs-read”", main);
  await sees("with “docs-read”", dialog);
  await press("Confirm");
  await sees("Allowed", dialog);
  await leave();
  await press("Take back", main);
  await press("Take back");
  await sees("Arrived", dialog);
  await leave();
  await sees("globex's “research” is refused");
  assert.equal(look().code, "scope_violation");

  // A notice's link leads to its card and, once nobody has answered in time, to what became of it.
  const brief = refund(support, "Hurry", "ord-4", 501, "--for", "2s");
  await page.goto(`${launch.url.split("#")[0]}#/inbox/${brief.instruction_id}`);
  await sees(/no longer open/);
  await go("Closed");
  await sees("Decided by you", card("stop rollout/v2.4"));
  await sees("Approved by you", card("orders/ord-3"));
  await check("history");
});

test("what did my agents do: each piece of work once, with its end, its filters and its evidence", async () => {
  const asked = ["--action", "refund", "--resource", "orders/ord-9", "--args", '{"amount":1}'];
  const astray = deployer.admit(
    night.run("instruct", shop.did, "Wrong door", "--chain", nightShift, "--scope", "refunds", ...asked),
  );
  await go("Activity");
  await sees("the bank said no", card("orders/ord-3"));
  for (const text of ["you → support → night", "The parcel never came", "400", "Done"])
    await sees(text, card("orders/ord-2"));
  await sees("A budget had too little left", card("orders/ord-1"));
  await check("activity");

  await main.getByLabel("Agent").selectOption("night");
  await card("rollout").waitFor({ state: "detached" });
  assert.equal(astray.code, "wrong_audience");
  await sees("meant for another executor", card("orders/ord-9"));
  await main.getByLabel("Outcome").selectOption("Done");
  await card("orders/ord-1").waitFor({ state: "detached" });

  const line = card("orders/ord-2");
  await line.getByText("Details").click();
  const saving = page.waitForEvent("download");
  await press("Save the evidence", line);
  const bundle = await (await saving).path();
  const keys = [yilan, shop].flatMap((home) => ["--key", home.document]);
  assert.match(yilan.run("audit", "check", bundle, ...keys), /400 from the budget "refunds"/);
  assert.doesNotMatch(readFileSync(bundle, "utf8"), /ord-1/);

  await main.getByLabel("Day").fill("2020-01-01");
  await sees("Nothing has been asked");
});

test("an executor that hangs holds up nothing, and a decision for one that is down outlasts a restart", async () => {
  const waiting = clash("rollout/v2.5");
  await go(/^Inbox/);
  await sees("rollout/v2.5");
  atDeployer.child.kill("SIGSTOP");
  await sees("Not answering: deployer", banners);
  await go("Activity");
  await sees("The parcel never came");
  await sees("No answer from deployer");
  await atDeployer.stop("SIGKILL");

  await go(/^Inbox/);
  await press(/^Side with #1/, main);
  await press("Sign the decision");
  await sees("Not arrived", dialog);
  await leave();

  await launch.stop();
  await sees("The console is not answering", banners);
  launch = await startConsole(new URL(launch.phone_url).host);
  await page.goto(launch.url);
  await go("Signed by you");
  const decision = card("You sided with “stop rollout/v2.5” from monitor");
  await sees("Not arrived", decision);
  await check("signed");
  atDeployer = await serve(deployer, atDeployer.address);
  await sees("Decided by you", decision);
  assert.equal(JSON.parse(deployer.run("--json", "recheck", waiting)).status, "admitted");
});

test("stop: one act stops an agent and all below it, and the page says what still runs", async () => {
  const running = refund(night, "One more", "ord-5", 10).instruction_id;
  shop.run("start", running);
  await atDeployer.stop();

  await go("Stop");
  await check("stop");
  await keyTo(/^Stop support$/);
  await keyTo(/^Stop everywhere$/);
  await sees("The stop has not arrived everywhere yet");
  const at = (/** @type {string} */ section, /** @type {string} */ name) =>
    card(section).getByRole("listitem").filter({ hasText: name });
  await sees("Arrived", at("Where has that arrived?", "shop"));
  await sees("It may go on admitting until", at("Where has that arrived?", "deployer"));
  await sees("Stop not confirmed", at("Has its work really stopped?", "orders/ord-5"));
  await sees("1 of your stops has not arrived everywhere", banners);
  assert.equal(refund(night, "Again", "ord-6", 10).code, "revoked");
  await check("stopping");

  atDeployer = await serve(deployer, atDeployer.address);
  await sees("some of its work may still be running");
  shop.run("finish", running, "--failed", "cancelled");
  await sees("It is stopped everywhere, and none of its work is running");
  await banners.getByRole("link").first().waitFor({ state: "detached" });

  await press("Let it go on", main);
  await press("Let it go on");
  await sees("Arrived", dialog.getByRole("listitem").filter({ hasText: "shop" }));
  await leave();
  assert.equal(refund(night, "Back", "ord-7", 10).status, "admitted");
});

test("a phone pairs by the QR code, works in Chinese, and is unpaired", async () => {
  await go("Setup");
  await press("Pair a device", main);
  await check("pairing");
  const picture = PNG.sync.read(await dialog.getByRole("img").screenshot());
  const link = /** @type {any} */ (jsQR)(
    new Uint8ClampedArray(picture.data),
    picture.width,
    picture.height,
  ).data;

  const phone = await openScreen({
    viewport: PHONE,
    hasTouch: true,
    ignoreHTTPSErrors: true,
    colorScheme: "dark",
  });
  await phone.page.goto(link);
  assert.match(phone.page.url(), /^https:/);
  await sees("The device is paired", dialog);
  await leave();
  await phone.press("中文", phone.page.locator("header"));

  const large = refund(support, `很抱歉。${"请退款。\n".repeat(60)}`, "ord-8", 600);
  assert.equal(large.status, "pending");
  clash("rollout/v2.6");
  await phone.sees("相互矛盾的指令");
  await phone.check("phone-inbox");

  // A long review scrolls by keyboard, and the page behind it does not.
  await phone.press("批准", phone.main);
  await phone.check("phone-review");
  const behind = await phone.page.evaluate(() => scrollY);
  await phone.page.keyboard.press("End");
  await phone.page.waitForFunction(() => (document.querySelector("dialog .body")?.scrollTop ?? 0) > 0);
  assert.equal(await phone.page.evaluate(() => scrollY), behind);
  await phone.leave("取消");

  await phone.go("动态");
  await phone.sees("预算余额不足");
  await phone.check("phone-activity");
  await phone.go("授权");
  await phone.sees("剩余");
  await phone.check("phone-grants");
  await phone.go("新建授权");
  await phone.press("核对", phone.main);
  await phone.sees("请填写此项");
  await phone.check("phone-form");

  // The pairing and the language outlast a restart.
  await launch.stop();
  launch = await startConsole(new URL(launch.phone_url).host);
  await phone.page.goto(`${launch.phone_url}/#/stop`);
  await phone.page.reload();
  await phone.sees("停止 Agent");
  await phone.check("phone-stop");

  await page.goto(launch.url);
  await go("设置");
  await press("取消配对", main);
  await press("取消配对");
  await phone.sees("此设备尚未配对");
  await phone.page.goto(link);
  await phone.sees("此设备尚未配对");
});
