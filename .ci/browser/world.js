// Homes, servers and a console, all made with the `csb` command and all on loopback.

import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const directory = mkdtempSync(join(tmpdir(), "csb-console-"));

/** @type {Set<import("node:child_process").ChildProcess>} */
const running = new Set();

export function cleanUp() {
  for (const child of running) child.kill("SIGKILL");
  rmSync(directory, { recursive: true, force: true, maxRetries: 5 });
}

let files = 0;

/** @param {string} text */
export function file(text) {
  const path = join(directory, `file-${++files}`);
  writeFileSync(path, text);
  return path;
}

export class Home {
  /** A home that `csb init` makes or, with `exists`, that something else has made. @param {string} did */
  constructor(did, exists = false) {
    this.did = did;
    /** @type {string} */
    this.path = join(directory, did.replaceAll(":", "-"));
    if (!exists) this.run("init", did);
  }

  get document() {
    return file(this.run("did"));
  }

  /** @param {...string} words */
  run(...words) {
    return execFileSync("csb", ["--home", this.path, ...words], { encoding: "utf8", stdio: "pipe" });
  }

  /** @param {string} input @returns {{status: string, code?: string, instruction_id: string}} */
  admit(input) {
    return JSON.parse(
      spawnSync("csb", ["--home", this.path, "--json", "admit", "-"], { input, encoding: "utf8" }).stdout,
    );
  }

  /** Has `executor` judge an instruction. @param {Home} executor @param {string} text @param {...string} flags */
  instruct(executor, text, ...flags) {
    return executor.admit(this.run("instruct", executor.did, text, ...flags));
  }

  /** @param {...string} words */
  spawn(...words) {
    const child = spawn("csb", ["--home", this.path, ...words]);
    running.add(child);
    return child;
  }

  /**
   * Starts `csb serve` or `csb console`, and returns once it has printed its address.
   *
   * @param {...string} words
   */
  async start(...words) {
    const child = this.spawn("--json", ...words);
    let [printed, errors] = ["", ""];
    child.stderr.on("data", (chunk) => (errors += chunk));
    /** @type {{url: string, address: string, phone_url: string}} */
    const said = await new Promise((resolve, reject) => {
      child.stdout.on(
        "data",
        (chunk) => (printed += chunk).trimEnd().endsWith("}") && resolve(JSON.parse(printed)),
      );
      child.on("exit", () => reject(new Error(`csb ${words[0]} stopped: ${errors}`)));
    });
    const stop = async (/** @type {NodeJS.Signals} */ signal = "SIGINT") => {
      child.kill(signal);
      await once(child, "close");
      running.delete(child);
    };
    return { ...said, child, stop };
  }
}
