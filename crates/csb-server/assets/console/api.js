// The console's own routes, and the shapes that they answer with.

/**
 * @typedef {"inform" | "request" | "execute" | "override"} Level
 * @typedef {"active" | "completed" | "revoked" | "expired"} Status
 * @typedef {"newcomer" | "incumbent"} Side
 * @typedef {{code: string, reason: string, next_step: string}} Refusal
 * @typedef {Refusal & {kind: "unreachable" | "unreadable" | "refused"}} Problem
 *
 * @typedef {object} Executor
 * @property {string} url
 * @property {string | null} did Who the person says that it is.
 * @property {string | null} claimed Who it says that it is, until then.
 * @property {boolean} is_read
 * @property {Problem | null} problem
 * @property {number} omitted
 * @property {boolean} has_more Whether it has pages that the console did not read.
 * @property {number} discarded
 *
 * @typedef {object} Terms
 * @property {string} holder
 * @property {string | null} grantee
 * @property {string[]} scope
 * @property {Level} level
 * @property {string[]} audience
 * @property {number} issued_at
 * @property {number} expires_at
 * @property {boolean} can_delegate
 * @property {number | null} max_uses
 * @property {boolean} private
 * @property {string | null} constraints
 *
 * @typedef {object} Grant
 * @property {string} digest
 * @property {string | null} parent
 * @property {string} id
 * @property {string} issuer
 * @property {string} origin
 * @property {Terms} terms
 * @property {number} ends_at
 * @property {Status} status
 * @property {boolean} verified
 * @property {boolean} revocable
 * @property {string | null} token
 * @property {{executor: string, status: Status}[]} reports
 *
 * @typedef {object} Party
 * @property {string} id
 * @property {string} sender
 * @property {string} origin
 * @property {number} hops
 * @property {number} grants
 * @property {Level} level
 * @property {string[]} [scope]
 * @property {string[]} [principals]
 * @property {{resource: string, action: string, args?: object, irreversible?: boolean}} instruction
 * @property {boolean} [args_withheld]
 * @property {number} arrived_at
 *
 * @typedef {{rule: string, against?: string, favours: Side | null, detail: string}} Step
 *
 * @typedef {object} Conflict
 * @property {string} id
 * @property {"low" | "medium" | "high"} level
 * @property {string} resource
 * @property {number} opened_at
 * @property {{name: "voting" | "queued" | "escalated" | "overdue"}} [stage]
 * @property {Party} newcomer
 * @property {Party[]} incumbents
 * @property {number} incumbent_count
 * @property {Step[]} steps
 * @property {boolean} archived_as_design_flaw
 *
 * @typedef {{source_domain: string, scope: string, targets: string[]}} Mapping
 *
 * @typedef {object} Delivery
 * @property {number | null} executor Its place in the list, or null for the registry.
 * @property {boolean} arrived
 * @property {Problem | null} problem
 * @property {string[]} warnings
 *
 * @typedef {object} Statement
 * @property {number} id Its position in the home's log.
 * @property {string} kind
 * @property {Record<string, string | undefined>} claims
 * @property {string} token
 * @property {number} signed_at
 * @property {Delivery[]} deliveries
 *
 * @typedef {object} View
 * @property {string} origin
 * @property {Record<string, string>} aliases
 * @property {string[]} principals
 * @property {Executor[]} executors
 * @property {Grant[]} grants
 * @property {{executor: string, conflict: Conflict}[]} conflicts
 * @property {{executor: string, mapping: Mapping}[]} mappings
 * @property {{executor: string, count: number}[]} approvals
 * @property {boolean} has_more_at_home Whether the home has questions beyond those.
 * @property {Statement[]} statements
 *
 * @typedef {object} Timeline
 * @property {{source: string, audit_id: string, timestamp: number, kind: string, sentence: string}[]} steps
 * @property {{executor: string, problem: Problem}[]} missing
 * @property {boolean} is_cut
 */

/** A call that did not succeed. Without a refusal, the console itself did not answer. */
export class Failure extends Error {
  /** @param {number} status @param {Refusal} [refusal] */
  constructor(status, refusal) {
    super(refusal?.reason);
    this.status = status;
    this.refusal = refusal;
  }
}

/**
 * Moves the secret out of the address bar. A fragment is never sent to a server, and session
 * storage, unlike a cookie, is not shared with other ports.
 */
export function takeSecret() {
  const secret = new URLSearchParams(location.hash.slice(1)).get("secret");
  if (secret) {
    sessionStorage.setItem("secret", secret.replace(/[^\w-]/g, ""));
    history.replaceState(null, "", location.pathname);
  }
}

/** @param {string} route @param {object} [body] @returns {Promise<any>} */
export async function call(route, body = {}) {
  const response = await fetch(`api/${route}`, {
    method: "POST",
    headers: {
      authorization: `Bearer ${sessionStorage.getItem("secret")}`,
      "content-type": "application/json",
    },
    body: JSON.stringify(body),
    // Under the page's `no-referrer`, some browsers would send `Origin: null`.
    referrerPolicy: "same-origin",
  }).catch(() => {
    throw new Failure(0);
  });
  const answer = await response.json().catch(() => undefined);
  if (!response.ok || !answer) throw new Failure(response.status, answer?.error);
  return answer;
}
