// Signs A2A messages for a CSB executor, with jose. Copy this file.

import { createHash, createPublicKey, randomBytes } from "node:crypto";
import { readFile } from "node:fs/promises";

import { Part } from "@a2a-js/sdk";
import canonicalize from "canonicalize";
import { SignJWT, decodeJwt, importPKCS8 } from "jose";

export const EXTENSION = "urn:csb:delegation:v0.9";
export const VERDICT = `${EXTENSION}:verdict`;

const NAME_THE_VERSION =
  "signed for A2A 1.0. Over 0.3 the SDK changes a part of this message, which is then refused" +
  " as message_altered. Pass `a2a: client.protocolVersion` to the signer.";

/**
 * @typedef {import("@a2a-js/sdk").Message} Message
 * @typedef {object} Order
 * @property {string} executor
 * @property {string[]} scope
 * @property {string} [level]
 * @property {object} [instruction]
 * @property {string} [a2a] The version that the message goes over, since 0.3 changes some parts.
 * @property {string} [causedBy] The id of the instruction that the sender is carrying out.
 */

/**
 * Loads a holder: its `csb did` document, its PEM key, and what `csb grant` gave it.
 * `csb did --chain FILE` adds the statements on that chain's other signers, such as a renewer.
 *
 * The function that it gives adds the authority to a message, which must then arrive within
 * 5 seconds. To retry, sign the same message again: its id keeps it from running twice.
 * Its members `headers` and `interceptor` give what the calls about a task need.
 *
 * @param {{ document: string, key: string, chain: string }} files
 */
export async function loadSigner(files) {
  const read = async (/** @type {string} */ path) => (await readFile(path, "utf8")).trim();
  // `csbStatements` has its endorsement and key announcements, which the executor may lack.
  /** @type {{ id: string, assertionMethod: string[], csbStatements?: string[] }} */
  const { id, assertionMethod, csbStatements = [] } = JSON.parse(await read(files.document));
  const pem = await read(files.key);
  const [key, kid] = [await importPKCS8(pem, "EdDSA"), kidOf(pem, assertionMethod)];
  const grants = (await read(files.chain)).split(/\s+/);
  const grant = decodeJwt(grants.at(-1) ?? "");
  let hasWarned = false;

  /** @type {(claims: object, seconds: number) => Promise<string>} */
  const signToken = (claims, seconds) => {
    const iat = Math.floor(Date.now() / 1000);
    const token = new SignJWT({ ...claims, iss: id, iat, exp: iat + seconds });
    return token.setProtectedHeader({ alg: "EdDSA", typ: "JWT", kid }).sign(key);
  };

  /** @type {(message: Message, order: Order) => Promise<Message>} */
  const sign = async (message, order) => {
    const { executor, scope, level = "execute", instruction, a2a, causedBy } = order;
    const hash = hashOf(a2a?.startsWith("0.") ? message.parts.map(over03) : message.parts);
    if (!a2a && !hasWarned && hash !== hashOf(message.parts.map(over03))) {
      hasWarned = true;
      process.emitWarning(NAME_THE_VERSION);
    }
    const claims = {
      csb_use: "invocation",
      sub: id,
      aud: executor,
      nonce: randomBytes(32).toString("base64url"),
      scope,
      level,
      delegation_id: grant.delegation_id,
      delegation_iss: grant.iss,
      jti: message.messageId,
      msg_hash: hash,
      // Signed even when empty, so that nobody on the way can add one.
      task_id: message.taskId ?? "",
      context_id: message.contextId ?? "",
      instruction,
      caused_by: causedBy,
    };
    const token = await signToken(claims, 600);
    return {
      ...message,
      metadata: { ...message.metadata, [EXTENSION]: { grants, documents: csbStatements, token } },
      extensions: [...new Set([...(message.extensions ?? []), EXTENSION])],
    };
  };

  /**
   * What reading, subscribing to or cancelling a task needs. Good for 60 seconds.
   *
   * @param {string} executor
   */
  const headers = async (executor) => ({
    "CSB-Authorization": `Bearer ${await signToken({ csb_use: "request", aud: executor }, 60)}`,
    "A2A-Extensions": EXTENSION,
  });

  /**
   * Adds fresh `headers` to each call: `new ClientFactory({ clientConfig: { interceptors } })`.
   *
   * @param {string} executor
   * @returns {import("@a2a-js/sdk/client").CallInterceptor}
   */
  const interceptor = (executor) => ({
    async before(args) {
      /** @type {Record<string, string>} */
      const all = { ...(await headers(executor)), ...args.options?.serviceParameters };
      // The SDK has already given the caller's own extensions the header of its version.
      const name = all["A2A-Version"]?.startsWith("0.") ? "X-A2A-Extensions" : "A2A-Extensions";
      const uris = new Set([...(all[name]?.split(",") ?? []), EXTENSION]);
      all[name] = all["A2A-Extensions"] = [...uris].join(",");
      args.options = { ...args.options, serviceParameters: all };
    },
    async after() {},
  });

  return Object.assign(sign, { headers, interceptor });
}

/**
 * The hash of the parts as JSON carries them, without empty metadata.
 *
 * @param {Part[]} parts
 */
function hashOf(parts) {
  const sent = JSON.parse(JSON.stringify(parts.map((part) => Part.toJSON(part))));
  for (const part of sent) if (!Object.keys(part.metadata ?? {}).length) delete part.metadata;
  return createHash("sha256").update(canonicalize(sent) ?? "").digest("base64url");
}

/**
 * What the SDK sends over 0.3: only files are labelled, and data is an object.
 *
 * @param {Part} part
 * @returns {Part}
 */
function over03(part) {
  const { $case, value } = part.content ?? {};
  if ($case === "raw" || $case === "url") return part;
  const bare = { ...part, filename: "", mediaType: "" };
  if ($case !== "data" || (value && typeof value === "object" && !Array.isArray(value))) return bare;
  const metadata = { ...part.metadata, data_part_compat: true };
  return { ...bare, content: { $case, value: { value } }, metadata };
}

/**
 * The name of a key among a document's. csb starts it with the key's hash.
 *
 * @param {string} pem
 * @param {string[]} methods
 */
function kidOf(pem, methods) {
  const raw = Buffer.from(createPublicKey(pem).export({ format: "jwk" }).x ?? "", "base64url");
  const start = createHash("sha256").update(raw).digest("hex").slice(0, 8);
  const kid = methods.map((method) => method.split("#")[1]).find((kid) => kid?.startsWith(start));
  if (!kid) throw new Error("the document does not list this key; save `csb did` again");
  return kid;
}
