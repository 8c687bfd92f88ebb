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
  /** @param {string} did */
  constructor(did) {
    this.did = did;
    /** @type {string} */
    this.path = join(directory, did.replaceAll(":", "-"));
    this.run("init", did);
    this.document = file(this.run("did"));
  }

  /** @param {...string} words */
  run(...words) {
    return execFileSync("csb", ["--home", this.path, ...words], { encoding: "utf8", stdio: "pipe" });
  }

  /** @param {...Home} others */
  pin(...others) {
    for (const other of others) this.run("pin", other.document);
  }

  /**
   * Sends an instruction, and returns the executor's verdict.
   *
   * @param {Home} executor @param {string} chain @param {...string} flags
   * @returns {{status: string, code?: string}}
   */
  instruct(executor, chain, ...flags) {
    const input = this.run("instruct", executor.did, "Please see to it.", "--chain", chain, ...flags);
    const { stdout } = spawnSync("csb", ["--home", executor.path, "--json", "admit", "-"], {
      input,
      encoding: "utf8",
    });
    return JSON.parse(stdout);
  }

  /**
   * Starts `csb serve` or `csb console`, and returns once it has printed its address.
   *
   * @param {...string} words
   */
  async start(...words) {
    const child = spawn("csb", ["--home", this.path, ...words]);
    running.add(child);
    let printed = "";
    /** @type {string} */
    const url = await new Promise((resolve, reject) => {
      for (const stream of [child.stdout, child.stderr]) {
        stream.on("data", (chunk) => {
          printed += chunk;
          const found = /(http:\/\/127\.0\.0\.1:\d+\S*)\s/.exec(printed);
          if (found?.[1]) resolve(found[1]);
        });
      }
      child.on("exit", () => reject(new Error(`csb ${words[0]} stopped: ${printed}`)));
    });
    const stop = async () => {
      child.kill("SIGINT");
      const [status] = await once(child, "close");
      running.delete(child);
      return { status, printed };
    };
    return { url, stop };
  }
}
