// Calls to the console, and the secret that they carry.

/** No route waits long for an executor, so a call that takes longer has lost its way. */
const TIME_LIMIT_MILLIS = 20_000;

/** A call that did not succeed. Without a refusal, the console itself did not answer. */
export class Failure extends Error {
  /** @param {number} status @param {import("./types.js").Refusal} [refusal] */
  constructor(status, refusal) {
    super(refusal?.reason);
    this.status = status;
    this.refusal = refusal;
  }
}

/**
 * Moves a launch's secret out of the address bar, or trades a pairing code there for this device's own.
 * A fragment is never sent to a server, and local storage, unlike a cookie, is not shared with other ports.
 */
export async function takeSecret() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const [secret, code] = ["secret", "pair"].map((name) => fragment.get(name)?.replace(/[^\w-]/g, ""));
  if (!secret && !code) return;
  history.replaceState(null, "", location.pathname);
  const name =
    /iPhone|iPad|Android|Macintosh|Windows|Linux/.exec(navigator.userAgent.replace("Linux; ", ""))?.[0] ?? "";
  // A code that is spent leaves the page locked, unless this device is paired already.
  const given = secret ?? (await call("pair", { code, name }).catch(() => undefined))?.secret;
  if (given) localStorage.setItem("secret", given);
}

/** The answer as it came. @param {string} route @param {object} body */
export async function callForText(route, body) {
  let response, text;
  try {
    response = await fetch(`api/${route}`, {
      method: "POST",
      headers: {
        authorization: `Bearer ${localStorage.getItem("secret")}`,
        "content-type": "application/json",
      },
      body: JSON.stringify(body),
      // Under the page's `no-referrer`, some browsers would send `Origin: null`.
      referrerPolicy: "same-origin",
      signal: AbortSignal.timeout(TIME_LIMIT_MILLIS),
    });
    text = await response.text();
  } catch {
    throw new Failure(0);
  }
  if (response.ok) return text;
  const isOurs = response.headers.get("content-type") === "application/json";
  throw new Failure(response.status, isOurs ? JSON.parse(text).error : undefined);
}

/** @param {string} route @param {object} [body] @returns {Promise<any>} */
export async function call(route, body = {}) {
  return JSON.parse(await callForText(route, body));
}
