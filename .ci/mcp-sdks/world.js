import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, realpath, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

export const everything = process.env.MCP_CHECKS === "all";
export const run = promisify(execFile);
export const here = (path) => join(import.meta.dirname, path);
export const official = (name) => [
  process.execPath,
  here(`node_modules/@modelcontextprotocol/${name}/dist/index.js`),
];
export const fixture = (transport) => [process.execPath, here("fixture.js"), transport];
export const allowAll = '[[rules]]\naction = "*"\nother_args = true\n';

// A folder and the processes of one test, which end with it.
export class World {
  #endings = [];

  static async create(test) {
    const world = new World();
    world.folder = await realpath(await mkdtemp(join(tmpdir(), "csb-mcp-")));
    world.atEnd(() => rm(world.folder, { recursive: true }));
    test.after(async () => {
      for (const end of world.#endings.reverse()) await end();
    });
    return world;
  }

  atEnd(end) {
    this.#endings.push(end);
  }

  path(...parts) {
    return join(this.folder, ...parts);
  }

  async csb(home, ...args) {
    return (await run("csb", ["--home", this.path(home), ...args])).stdout;
  }

  // Returns the process, and a function that reads its next line.
  start([command, ...args], env = {}) {
    const child = spawn(command, args, { env: { ...process.env, ...env } });
    let errors = "";
    child.stderr.on("data", (chunk) => (errors += chunk));
    const exited = once(child, "exit");
    this.atEnd(() => {
      child.kill();
      return exited;
    });
    const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
    async function line() {
      const { value, done } = await lines.next();
      if (done) throw new Error(`${command} ${args.join(" ")} ended with ${await exited}\n${errors}`);
      return value;
    }
    return { child, exited, line };
  }

  async listen(command) {
    return (await this.start(command).line()).replace("listening on ", "");
  }

  // `server` is a URL or a command. Over HTTP this returns a URL, and over stdio a command.
  async proxy(transport, home, args, server) {
    const command = ["csb", "--home", this.path(home), "mcp", ...args];
    const upstream = Array.isArray(server) ? ["--", ...server] : ["--upstream", server];
    if (transport === "stdio") return [...command, ...upstream];
    return this.listen([...command, "--listen", "127.0.0.1:0", ...upstream]);
  }

  async wrap(transport, policy, server) {
    await writeFile(this.path("policy.toml"), policy);
    return this.proxy(transport, "home", ["wrap", "--policy", this.path("policy.toml")], server);
  }
}
