// What the console's routes give. Only the type checker reads this file.

/**
 * @typedef {{code: string, reason: string, next_step: string}} Refusal
 * @typedef {Refusal & {kind: "unreachable" | "unreadable" | "refused" | "unconfirmed"}} Problem
 * @typedef {{executor: string, problem: Problem | null, is_slow: boolean}} Gap
 * @typedef {{issuer: string, id: string}} GrantName
 * @typedef {"inform" | "request" | "execute" | "override"} Level
 * @typedef {`${number}`} Amount An exact decimal.
 * @typedef {{total: Amount, per?: number}} Limit
 * @typedef {Limit & {source: {grant?: GrantName}, budget: string, amount: Amount}} Charge
 * @typedef {Limit & {source: {grant?: GrantName}, budget: string, spent: Amount, held: Amount, left: Amount}} Balance
 * @typedef {{did: string, is_suspended: boolean, may_stop: boolean}} Principal
 *
 * @typedef {object} Status
 * @property {string} origin
 * @property {number} now
 * @property {string | null} language
 * @property {Record<string, string>} aliases
 * @property {{did: string | null, host: string, claimed: string | null, problem: Problem | null}[]} executors
 * @property {{registry: string, is_in_touch: boolean, problem: Refusal | null} | null} registry
 * @property {string[]} out_of_reach
 * @property {number} waiting
 * @property {number} stuck
 * @property {Gap[]} gaps
 *
 * @typedef {object} Asked
 * @property {string} action
 * @property {string} resource
 * @property {[string, string][]} args
 * @property {boolean} is_irreversible
 * @property {boolean} is_abridged
 * @property {boolean} is_cut
 *
 * @typedef {object} Claimant
 * @property {string} id
 * @property {string[]} principals
 * @property {string[]} scopes
 * @property {Level} level
 * @property {Asked | null} asked
 * @property {boolean} is_withheld
 * @property {boolean} is_pending
 * @property {string | null} text
 * @property {Refusal | null} doubt
 *
 * @typedef {object} Request
 * @property {string[]} principals
 * @property {string[]} scopes
 * @property {Level} level
 * @property {Asked | null} asked
 * @property {string[]} parts
 * @property {boolean} is_text_withheld
 * @property {Charge[]} charges
 * @property {string | null} task
 * @property {string | null} context
 * @property {string[]} approved_by
 * @property {number | null} missing_after
 * @property {boolean} counts
 *
 * @typedef {"runs" | "ends" | "awaits_ruling" | "awaits_approval"} Fate
 * @typedef {object} Conflict
 * @property {string} severity
 * @property {{name: string}} stage
 * @property {string[]} steps
 * @property {boolean} is_design_flaw
 * @property {Claimant[]} sides
 * @property {{side: string, fates: Fate[]}[]} choices
 * @property {boolean} is_partial
 *
 * @typedef {{refusal: Refusal | null, level: Level | null, scopes: string[] | null, sandbox: string | null, still_waits: boolean}} Given
 * @typedef {{source_domain: string, scope: string, count: number, waiting: Claimant[], targets: {scope: string, gives: Given[]}[]}} Mapping
 * @typedef {{source_domain: string, scope: string, target: string | null, targets: string[]}} DecidedMapping
 *
 * @typedef {object} Card
 * @property {"approval" | "conflict" | "mapping"} kind
 * @property {string} id
 * @property {string} question
 * @property {string} executor
 * @property {number} deadline
 * @property {string | null} answer
 * @property {boolean} is_cut
 * @property {boolean} is_false
 * @property {{request?: Request, refusal?: Refusal}} [approval]
 * @property {Conflict} [conflict]
 * @property {Mapping} [mapping]
 *
 * @typedef {object} Inbox
 * @property {Card[]} cards
 * @property {number} total
 * @property {number} per_page
 * @property {{executor: string, sealed: {deciders: string[], count: number, deadline: number}}[]} sealed
 * @property {{executor: string, mapping: DecidedMapping}[]} decided_mappings
 * @property {string[]} with_more
 * @property {Gap[]} gaps
 *
 * @typedef {object} Line
 * @property {string} executor
 * @property {boolean} keeps_text
 * @property {string} record
 * @property {number} at
 * @property {number} arrived_at
 * @property {number} changed_at
 * @property {number | null} expires_at
 * @property {string} instruction_id
 * @property {string | null} sender
 * @property {string[]} principals
 * @property {GrantName | null} grant
 * @property {string[] | null} scopes
 * @property {Level | null} level
 * @property {Asked | null} asked
 * @property {{asked: string, answered: string | null, instruction_only: boolean, is_cut: boolean} | null} text
 * @property {string | null} message_hash
 * @property {boolean} is_withheld
 * @property {Charge[]} charges
 * @property {string} outcome
 * @property {string | null} code
 * @property {string | null} reason
 * @property {string | null} waited_for
 * @property {[string, boolean][]} answers
 * @property {{conflict_id: string, method: string, by: string | null} | null} ruling
 * @property {number} repeats
 *
 * @typedef {object} Arrival
 * @property {string | null} place
 * @property {string | null} host
 * @property {boolean} is_registry
 * @property {boolean} has_arrived
 * @property {Problem | null} problem
 * @property {boolean} is_exposed
 * @property {number | null} stops_at
 *
 * @typedef {{id: string, sender: string | null, action: string | null, resource: string | null}} Subject
 * @typedef {object} Signed
 * @property {string} id
 * @property {string} kind
 * @property {number} at
 * @property {Record<string, any>} claims
 * @property {string} token
 * @property {string | null} executor
 * @property {Subject[]} subjects
 * @property {string | null} holder
 * @property {Arrival[]} arrivals
 * @property {number} unlisted
 *
 * @typedef {object} Terms
 * @property {string} holder
 * @property {string[]} scopes
 * @property {Level} level
 * @property {string[]} audience
 * @property {number} issued_at
 * @property {number} expires_at
 * @property {boolean} can_delegate
 * @property {number | null} max_uses
 * @property {boolean} is_private
 * @property {string[]} rules
 * @property {{name: string, limit: Limit, at: string | null}[]} budgets
 *
 * @typedef {{obstacle: string | null, about: string | null, uses: number, balances: Balance[]}} Standing
 * @typedef {{executor: string, standing: Standing | null, is_old: boolean}} Place
 * @typedef {object} Grant
 * @property {GrantName} name
 * @property {string} digest
 * @property {string[]} principals
 * @property {Terms} terms
 * @property {{name: GrantName, terms: Terms}[]} above
 * @property {number} ends_at
 * @property {boolean} is_verified
 * @property {boolean} is_own
 * @property {boolean} is_passed_on
 * @property {number} earlier
 * @property {string | null} ended
 * @property {string | null} suspended
 * @property {boolean} may_revoke
 * @property {Place[]} places
 * @property {string | null} token
 *
 * @typedef {object} Stop
 * @property {boolean} may_stop
 * @property {string | null} suspended_by
 * @property {number | null} suspended_at
 * @property {Signed | null} signed
 * @property {{executor: string, is_suspended: boolean | null, is_whole: boolean, has_sealed: boolean, unconfirmed: Line[]}[]} places
 * @property {string[]} unasked
 * @property {Gap[]} gaps
 *
 * @typedef {{field: string, problem: string, detail: Refusal | null}} Fault
 * @typedef {{devices: {id: string, name: string, paired_at: number}[], own: string | null, url: string | null}} Devices
 */

/**
 * @template Item
 * @typedef {{items: Item[], next: object | null, gaps: Gap[]}} Page
 */

/**
 * The routes that a view reads.
 *
 * @typedef {object} Readings
 * @property {Status} status
 * @property {Inbox} inbox
 * @property {Page<Signed> & {results: Line[]}} signed
 * @property {Page<Line>} timeline
 * @property {Page<Grant> & {forged: string[]}} grants
 * @property {{principals: Principal[]}} principals
 * @property {Stop} stop
 * @property {Devices} devices
 */

export {};
