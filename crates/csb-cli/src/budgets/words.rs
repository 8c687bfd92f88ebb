//! Budgets, charges and quorums in words.

use csb::rules::{Charge, Limit, Quorum, RuleSource};
use csb_envelope::duration;

use crate::output::{exact_name, joined};
use crate::voice::Voice;

pub(crate) fn source(source: &RuleSource, voice: &Voice) -> String {
    match source {
        RuleSource::Grant(grant) => {
            let (id, issuer) = (exact_name(grant.id()), voice.name(grant.issuer()));
            voice.say(
                format!("grant {id} of {issuer}"),
                format!("{issuer} 的授权 {id}"),
            )
        }
        RuleSource::Executor => voice
            .say("the executor's own rules", "执行方自己的规则")
            .into(),
        RuleSource::Partner(domain) => voice.say(
            format!("the executor's rules for {domain}"),
            format!("执行方对 {domain} 的规则"),
        ),
        other => other.to_string(),
    }
}

pub(crate) fn charge(charge: &Charge, voice: &Voice) -> String {
    let (amount, budget) = (charge.amount(), exact_name(charge.budget()));
    let (limit, source) = (limit(charge.limit(), voice), source(charge.source(), voice));
    voice.say(
        format!("{amount} from {budget} ({limit}; {source})"),
        format!("{amount}，计入预算 {budget}（{limit}；{source}）"),
    )
}

fn limit(limit: Limit, voice: &Voice) -> String {
    let total = limit.total();
    match limit.per().map(duration::format) {
        Some(window) => voice.say(
            format!("{total} in any {window}"),
            format!("每 {window} 至多 {total}"),
        ),
        None => voice.say(format!("{total} in all"), format!("总共 {total}")),
    }
}

pub(crate) fn quorum(quorum: &Quorum, voice: &Voice) -> String {
    let names = Vec::from_iter(quorum.approvers().map(|did| voice.name(did)));
    let (need, source) = (quorum.need(), source(quorum.source(), voice));
    let (are_all_needed, names) = (need == names.len(), joined(names, voice.say(", ", "、")));
    match are_all_needed {
        true => voice.say(
            format!("the approval of {names} ({source})"),
            format!("{names} 的批准（{source}）"),
        ),
        false => voice.say(
            format!("the approval of {need} of {names} ({source})"),
            format!("{names} 中 {need} 人的批准（{source}）"),
        ),
    }
}
