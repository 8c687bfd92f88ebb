// Signs A2A messages for a CSB executor, with jose. Copy this file.

import { createHash, createPublicKey, randomBytes } from "node:crypto";
import { readFile } from "node:fs/promises";

import { Part } from "@a2a-js/sdk";
import canonicalize from "canonicalize";
import { SignJWT, decodeJwt, importPKCS8 } from "jose";

export const EXTENSION = "urn:csb:delegation:v0.9";
export const VERDICT = `${EXTENSION}:verdict`;

/**
 * @typedef {import("@a2a-js/sdk").Message} Message
 * @typedef {{ executor: string, scope: string[], level?: string, instruction?: object }} Order
 */

/**
 * Loads a holder: its `csb did` document, its PEM key, and what `csb grant` gave it.
 *
 * The function that it gives adds the authority to a message, which must then arrive within
 * 5 seconds. To retry, sign the same message again: its id keeps it from running twice.
 *
 * @param {{ document: string, key: string, chain: string }} files
 * @returns {Promise<(message: Message, order: Order) => Promise<Message>>}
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

  return async (message, { executor, scope, level = "execute", instruction }) => {
    const parts = message.parts.map(({ metadata, ...part }) =>
      Part.toJSON({ ...part, metadata: Object.keys(metadata ?? {}).length ? metadata : undefined }),
    );
    const token = await new SignJWT({
      csb_use: "invocation",
      iss: id,
      sub: id,
      aud: executor,
      nonce: randomBytes(32).toString("base64url"),
      scope,
      level,
      delegation_id: grant.delegation_id,
      delegation_iss: grant.iss,
      jti: message.messageId,
      msg_hash: createHash("sha256").update(canonicalize(parts) ?? "").digest("base64url"),
      // Signed even when empty, so that nobody on the way can add one.
      task_id: message.taskId ?? "",
      context_id: message.contextId ?? "",
      instruction,
    })
      .setProtectedHeader({ alg: "EdDSA", typ: "JWT", kid })
      .setIssuedAt()
      .setExpirationTime("600s")
      .sign(key);
    return {
      ...message,
      metadata: { ...message.metadata, [EXTENSION]: { grants, documents: csbStatements, token } },
      extensions: [...new Set([...(message.extensions ?? []), EXTENSION])],
    };
  };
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
