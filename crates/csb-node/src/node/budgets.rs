//! Reading what is left of budgets, and what an order would take.

use csb_envelope::Did;
use csb_sig::rules::{Balance, RuleSource};
use csb_sig::{Chain, Order, VerifiedChain};

use crate::engine::dry_run::DryRun;
use crate::engine::state::State;
use crate::engine::state::grants::Includes;
use crate::error::Error;
use crate::node::Node;
use crate::node::granting::GRANTS_PER_LOCK;
use crate::node::steps::STEPS_PER_CALL;

/// The budgets that an executor counts, from [`Node::budgets`].
///
/// A node in memory forgets what was spent when it is dropped, so give an executor a home.
#[derive(Clone, Copy, Debug)]
pub struct Budgets<'a>(&'a Node);

impl Node {
    /// What is left of the budgets that this executor counts.
    pub fn budgets(&self) -> Budgets<'_> {
        Budgets(self)
    }

    /// What `order` would get here from the holder of `chain`. It spends and records nothing.
    ///
    /// It checks the chain's signatures, revocations, blocks, trust, every rule and every budget, and
    /// the error is the refusal that the order would get. It does not look for conflicts.
    pub fn dry_run(&self, chain: &Chain, order: &Order) -> Result<DryRun, Error> {
        self.bring_budgets_up_to_date()?;
        self.0.contact.await_first_sync();
        let (at_start, now) = (self.0.contact.words_at_start(), self.now());
        Ok(self.read(|state| {
            state.check_in_touch(at_start, now)?;
            state.dry_run(chain, order, now)
        })??)
    }

    /// Makes a read see the latest `config.toml`, and the holds that have expired. A store that was
    /// rolled back may have lost spending, so it is an error.
    fn bring_budgets_up_to_date(&self) -> Result<(), Error> {
        self.0.config.refresh()?;
        let is_due = |state: &State, now| state.next_due(now) <= now;
        if self
            .read_authority(|state, now| (!is_due(state, now)).then_some(()))?
            .is_some()
        {
            return Ok(());
        }
        self.work_while(STEPS_PER_CALL, is_due)?;
        self.write(|engine| engine.check_not_rolled_back())
    }
}

impl Budgets<'_> {
    /// The budgets of the executor's [own rules](crate::OwnRules).
    pub fn own(self) -> Result<Vec<Balance>, Error> {
        self.0.bring_budgets_up_to_date()?;
        self.0.read(|state| state.own_balances(self.0.now()))
    }

    /// The budgets of each grant of `chain`, root first, whether or not it has been used here.
    ///
    /// The chain must verify, so that nobody reads another's counter by making up a grant.
    pub fn of(self, chain: &Chain) -> Result<Vec<Balance>, Error> {
        let (node, now) = (self.0, self.0.now());
        let verified = VerifiedChain::verify(chain, &*node.directory()?, node.did(), now)?;
        node.bring_budgets_up_to_date()?;
        node.read(|state| {
            let of = |link: &csb_sig::Link| {
                state.balances(
                    &RuleSource::Grant(link.delegation()),
                    link.grant().constraints(),
                    now,
                )
            };
            verified.links().iter().flat_map(of).collect()
        })
    }

    /// A page of the budgets of the active grants that this executor has seen, and the cursor of the next
    /// page if more may follow. `after` is such a cursor. With a `party`, only the grants whose
    /// content it may read: those whose chains include it, and all for this node. An Origin of this
    /// domain also gets those that came from another domain.
    pub fn of_grants(
        self,
        party: Option<&Did>,
        after: Option<u64>,
    ) -> Result<(Vec<Balance>, Option<u64>), Error> {
        self.0.bring_budgets_up_to_date()?;
        let (now, after) = (self.0.now(), after.unwrap_or(0));
        let own = self.0.did();
        let view = party.map(|did| self.0.view(did));
        let is_host = |did: &Did| did == own || (did.is_origin() && did.is_in(&own.domain()));
        self.0.read(|state| {
            let grants: Vec<_> = match party.filter(|did| !is_host(did)) {
                Some(did) => (state.grants.tagged(Includes::Principal(did).tag(), after))
                    .take(GRANTS_PER_LOCK)
                    .collect(),
                None => state.grants.after(after).take(GRANTS_PER_LOCK).collect(),
            };
            let next = grants.get(GRANTS_PER_LOCK - 1).map(|(number, _)| *number);
            let grants = grants
                .into_iter()
                .filter(|(_, known)| {
                    view.iter()
                        .all(|it| it.reader().may_read_content(known.principals()))
                })
                .map(|(_, known)| state.as_it_stands(known, now));
            let mut page = Vec::new();
            for known in grants.filter(|known| known.is_active() && !state.is_renewed(known, now)) {
                // Two grants of one name share their counters.
                let balances = state.balances_of(&known, now);
                page.extend(Vec::from_iter(
                    balances.into_iter().filter(|it| !page.contains(it)),
                ));
            }
            (page, next)
        })
    }
}
