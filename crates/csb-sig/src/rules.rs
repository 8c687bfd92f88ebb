//! What a grant lets its holder do: rules on an instruction, the budgets that they spend, and the
//! approvals that they need.
//!
//! ```
//! use std::time::Duration;
//!
//! use csb_sig::Constraints;
//! use csb_sig::rules::{Approvers, Budget, Check, Rule};
//!
//! let refund = |most: u32| {
//!     Rule::new("refund")
//!         .with_arg("order", Check::new().glob("ord-*"))
//!         .with_arg("amount", Check::new().min(1).max(most))
//!         .spending("refunds", "amount")
//! };
//! let constraints = Constraints::new()
//!     .with_rule(refund(500))
//!     .with_rule(refund(1500).with_approval(Approvers::new()))
//!     .with_budget("refunds", Budget::new(2000).per(Duration::from_secs(24 * 3600)));
//! assert_eq!(constraints.as_json()["rules"][1]["args"]["amount"]["max"], 1500);
//! ```
//!
//! In each grant, the first rule that an instruction meets in full decides, and every grant of a
//! chain must pass. [`Chain::allow`](crate::Chain::allow) gives the result as an [`Allowance`]. An
//! executor with state then holds its [`Charge`]s in [`Budgets`], and waits for each [`Quorum`].
//!
//! | Module | Job |
//! |---|---|
//! | `builders` | Write the JSON of a rule |
//! | `reading` | Turn that JSON into a `RuleSet`, or say where it is wrong |
//! | `lint`, `shadowing` | Refuse, before signing, what is valid and surely not meant |
//! | `rule_set`, `operators` | The one evaluator |
//! | `glob`, `file_path`, `url_base`, `options` | The operators that are more than a comparison |
//! | `spelling` | Names that a lenient host could take for one another |
//! | `wording` | Say a `RuleSet` in plain English or Chinese |
//! | `allowance`, `quorum` | What the deciding rules of a chain ask of the executor |
//! | `compared` | Which of an MCP call's values a record keeps |
//! | `amount`, `budgets` | Exact sums |

mod allowance;
mod amount;
mod budgets;
mod builders;
mod compared;
mod file_path;
mod glob;
mod lint;
mod operators;
mod options;
mod quorum;
mod reading;
mod rule_set;
mod shadowing;
mod spelling;
mod url_base;
mod wording;

pub use allowance::{Allowance, Charge, RuleSource};
pub use amount::Amount;
pub use budgets::{Balance, Budgets, Limit, SpentAt};
pub use builders::{Approvers, Budget, Check, Rule};
pub use quorum::Quorum;

pub(crate) use builders::with_inner;
pub(crate) use rule_set::RuleSet;

/// The most rules in one grant.
pub const MAX_RULES: usize = 256;

/// The most budgets in one grant.
pub const MAX_BUDGETS: usize = 16;

/// How deep `each` and `fields` may nest.
pub const MAX_DEPTH: usize = 8;

/// The most approvers that one rule may name.
pub const MAX_APPROVERS: usize = 32;

/// The most bases that one `url` may list.
pub const MAX_URL_BASES: usize = 256;

/// The members that a rule may have.
pub const RULE_MEMBERS: &[&str] = &[
    "action",
    "resource",
    "args",
    "other_args",
    "text",
    "spend",
    "approval",
];

/// The operators that a rule may put on a value.
pub const OPERATORS: &[&str] = &[
    "one_of",
    "min",
    "max",
    "prefix",
    "optional",
    "glob",
    "max_length",
    "path",
    "url",
    "each",
    "fields",
];
