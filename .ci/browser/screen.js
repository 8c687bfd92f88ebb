// A browser's tab, and what the tests do with one.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, afterEach } from "node:test";
import axe from "axe-core";
import { chromium } from "playwright-core";
import { cleanUp } from "./world.js";

/** @typedef {import("playwright-core").Locator} Locator */

export const DESKTOP = { width: 1000, height: 860 };
export const PHONE = { width: 360, height: 700 };

process.on("exit", cleanUp);
process.on("SIGTERM", () => process.exit(1));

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

/** @type {string[]} */
const faults = [];
afterEach(async (test) => {
  if (!(/** @type {{passed?: boolean}} */ (test).passed)) {
    const pages = browser.contexts().flatMap((context) => context.pages());
    for (const page of pages) console.log((await page.locator("body").innerText()).replace(/\n+/g, " | "));
  }
  assert.deepEqual(faults.splice(0), []);
});
after(async () => {
  await browser.close();
  cleanUp();
});

/** @param {import("playwright-core").BrowserContextOptions} options */
export async function openScreen(options) {
  const context = await browser.newContext({ locale: "en-GB", timezoneId: "UTC", ...options });
  context.setDefaultTimeout(20_000);
  const page = await context.newPage();
  page.on("pageerror", (error) => faults.push(error.stack ?? error.message));
  page.on(
    "console",
    (message) => /Content Security Policy|Trusted/.test(message.text()) && faults.push(message.text()),
  );
  page.on("request", (request) => {
    const { referer = "" } = request.headers();
    if (!request.isNavigationRequest() && /secret=|pair=/.test(request.url() + referer))
      faults.push(`a secret left with ${request.url()}`);
  });
  const [main, dialog] = [page.getByRole("main"), page.getByRole("dialog")];
  const press = (/** @type {string | RegExp} */ name, within = dialog) =>
    within.getByRole("button", { name, exact: true }).first().click();

  return {
    page,
    main,
    dialog,
    press,
    sees: (/** @type {string | RegExp} */ text, within = main) =>
      within.getByText(text).locator("visible=true").first().waitFor(),
    card: (/** @type {string | RegExp} */ hasText) => main.locator(".card").filter({ hasText }).first(),
    go: (/** @type {string | RegExp} */ name) =>
      page.getByRole("link", { name, exact: true }).first().click(),

    /** Closes the dialog by the button called `name`. */
    async leave(name = "Close") {
      await press(name);
      await dialog.waitFor({ state: "hidden" });
    },

    /** Tabs to the control called `name`, and presses Enter. @param {RegExp} name */
    async keyTo(name) {
      for (let stops = 0; stops < 60; stops++) {
        await page.keyboard.press("Tab");
        if (
          name.test(
            await page.evaluate(
              () =>
                (document.activeElement?.matches("a, button, summary") &&
                  document.activeElement.textContent) ||
                "",
            ),
          )
        ) {
          await page.locator(":focus:not([aria-disabled])").waitFor();
          return page.keyboard.press("Enter");
        }
      }
      assert.fail(`the keyboard does not reach ${name}`);
    },

    /** Checks that the page passes axe and fits its width, and keeps a picture of it if asked to. @param {string} name */
    async check(name) {
      await page.evaluate(`if (!globalThis.axe) { ${axe.source} }`);
      /** @type {import("axe-core").AxeResults} */
      const { violations } = await page.evaluate("axe.run({ resultTypes: ['violations'], preload: false })");
      assert.deepEqual(
        violations.flatMap(({ id, nodes }) =>
          nodes.map(({ html, failureSummary }) => `${id}: ${html} ${failureSummary}`),
        ),
        [],
      );
      assert.ok(
        await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth),
        "the page is too wide",
      );
      if (!process.env.CSB_SCREENSHOTS) return;
      await page.mouse.move(0, 0);
      await page.screenshot({
        path: join(process.env.CSB_SCREENSHOTS, `${name}.png`),
        fullPage: !(await dialog.isVisible()),
      });
    },
  };
}
