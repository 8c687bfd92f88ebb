//! A request as its approver reads it.

use csb::{Did, Part, VerifiedRequest};

use super::Via;
use super::request::Request;
use crate::budgets::words;
use crate::context::Context;
use crate::output::{exact, exact_name, facts, joined};
use crate::voice::Voice;

type Fact = (&'static str, String);

/// Nothing of a request that does not verify is shown.
pub(super) fn describe(request: &Request<'_>, is_replaced: bool, voice: &Voice) -> String {
    let id = request.said.instruction_id;
    let mut all = vec![(
        voice.say("executor", "执行方"),
        voice.full_name(request.executor()),
    )];
    let verified = match &request.checked {
        Ok(verified) => verified,
        Err(refusal) => {
            all.push((
                voice.say("reason", "原因"),
                format!("{}: {}", refusal.code(), refusal.reason()),
            ));
            all.push((voice.say("next step", "下一步"), refusal.next_step().into()));
            let state = voice.say(
                "UNVERIFIED: it cannot be approved, and its content is not shown",
                "未通过验证：不能批准，也不显示其内容",
            );
            return facts(&format!("{id}  {state}"), all);
        }
    };
    // The sender's words can fill the screen, so what will run comes after them.
    all.extend(parties(verified, voice));
    all.extend(senders_words(verified, voice));
    all.extend(what_runs(verified, voice));
    all.extend(progress(request, verified, voice));
    if is_replaced {
        let warning = voice.say(
            "this id was shown here before with another request; read this one afresh",
            "此编号先前在这里显示的是另一个请求，请重新审阅",
        );
        all.push((voice.say("WARNING", "警告"), warning.into()));
    }
    let state = voice.say(
        "awaits approval; its signatures are verified",
        "等待批准；签名已验证",
    );
    facts(&format!("{id}  {state}"), all)
}

fn parties(verified: &VerifiedRequest, voice: &Voice) -> [Fact; 4] {
    let authorized = verified.authorized();
    let (invocation, principals) = (authorized.invocation(), authorized.principals());
    let between = principals
        .get(1..principals.len().saturating_sub(1))
        .unwrap_or_default();
    let scopes = invocation.claims().scopes().iter();
    let scopes = joined(scopes.map(|it| exact_name(it.as_str())), ", ");
    [
        (
            voice.say("asked by", "请求方"),
            voice.full_name(invocation.sender()),
        ),
        (
            voice.say("for", "代表"),
            voice.full_name(authorized.grantor()),
        ),
        (
            voice.say("through", "经由"),
            joined(between.iter().map(|did| voice.name(did)), " > "),
        ),
        (
            voice.say("scope", "范围"),
            format!("{scopes} ({})", invocation.claims().level()),
        ),
    ]
}

fn senders_words(verified: &VerifiedRequest, voice: &Voice) -> Vec<Fact> {
    let parts = verified.senders_parts();
    let call = verified.authorized().invocation().claims().call();
    if call.is_some_and(|call| call.check_has_only_instruction().is_ok()) {
        return Vec::new();
    }
    let fate = match verified.allowance().withholds_text() {
        _ if parts.is_empty() => "",
        true => voice.say(
            "for you alone; they do NOT reach the agent, and no rule has checked them:",
            "仅供你参考，不会交给 Agent，也未经任何规则检查：",
        ),
        false => voice.say(
            "these REACH the agent unchecked, unless the executor's own rules withhold them:",
            "将不经检查地交给 Agent，除非执行方自己的规则将其扣下：",
        ),
    };
    let part = |part: &Part| match part.as_text().filter(|text| *part == Part::text(*text)) {
        Some(text) => ("", exact(&text)),
        None => ("", exact(part)),
    };
    let heading = (voice.say("its words", "附言"), fate.into());
    [heading]
        .into_iter()
        .chain(parts.iter().map(part))
        .collect()
}

fn what_runs(verified: &VerifiedRequest, voice: &Voice) -> Vec<Fact> {
    let mut all = Vec::new();
    if let Some(asked) = verified.authorized().invocation().claims().instruction() {
        let mark = match asked.is_irreversible() {
            true => voice.say(" (cannot be undone)", "（不可撤销）"),
            false => "",
        };
        all.push((
            voice.say("action", "操作"),
            exact_name(asked.action()) + mark,
        ));
        all.push((
            voice.say("resource", "资源"),
            exact_name(asked.resource().as_str()),
        ));
        for (name, value) in &asked.args() {
            all.push((
                voice.say("argument", "参数"),
                format!("{} = {}", exact_name(name), exact(value)),
            ));
        }
    }
    let (task, context) = verified.task_and_context();
    all.extend(task.map(|id| (voice.say("in task", "所属任务"), exact_name(id))));
    all.extend(context.map(|id| (voice.say("in context", "所属会话"), exact_name(id))));
    let charges = verified.allowance().charges().iter();
    all.extend(charges.map(|it| (voice.say("spends", "花费"), words::charge(it, voice))));
    all
}

fn progress(request: &Request<'_>, verified: &VerifiedRequest, voice: &Voice) -> Vec<Fact> {
    let hearsay = match request.via {
        Via::Executor(place) if place.is_home() => "",
        _ => voice.say(" [the executor's word]", "［执行方自述］"),
    };
    let (quorums, mut all) = (request.quorums(), Vec::new());
    for (quorum, is_signed) in &quorums {
        let mark = if *is_signed { "" } else { hearsay };
        all.push((
            voice.say("needs", "需要"),
            words::quorum(quorum, voice) + mark,
        ));
    }
    let given = match request.said.approved_by.as_slice() {
        [] => voice.say("nobody yet", "尚无人批准").into(),
        given => joined(
            given.iter().map(|did| voice.name(did)),
            voice.say(", ", "、"),
        ),
    };
    let missing = Vec::from_iter(
        quorums
            .iter()
            .map(|(it, _)| request.missing(it))
            .filter(|it| *it > 0),
    );
    let count = missing.iter().max().copied().unwrap_or_default();
    // One approval can count under several rules.
    let least = if missing.len() > 1 {
        voice.say("at least ", "至少")
    } else {
        ""
    };
    let so_far = voice.say(
        format!("{given}; {least}{count} more needed{hearsay}"),
        format!("{given}；还需{least} {count} 人{hearsay}"),
    );
    all.push((voice.say("approved by", "已批准"), so_far));
    let (signed, said) = (verified.authorized().expires_at(), request.said.expires_at);
    let deadline = if said < signed {
        format!("{said}{hearsay}")
    } else {
        signed.to_string()
    };
    all.push((voice.say("deadline", "截止"), deadline));
    all
}

/// The lines that give the answers open to `reader`.
pub(super) fn commands(
    request: &Request<'_>,
    reader: &Did,
    context: &Context,
    voice: &Voice,
) -> String {
    let approves = request.counts(reader) && !request.said.approved_by.contains(reader);
    let declines = request.said.names(reader) && *request.executor() == request.said.executor;
    let decline = || {
        format!(
            "csb decline {}{}{}",
            request.said.instruction_id,
            request.via.option(),
            context.home_option()
        )
    };
    let commands = [
        (
            voice.say("to approve", "批准"),
            approve_command(request, context).filter(|_| approves),
        ),
        (voice.say("to decline", "拒绝"), declines.then(decline)),
    ];
    facts(
        "",
        commands.map(|(label, command)| (label, command.unwrap_or_default())),
    )
}

pub(super) fn approve_command(request: &Request<'_>, context: &Context) -> Option<String> {
    let (id, hash) = (request.said.instruction_id, request.hash()?);
    Some(format!(
        "csb approve {id} --hash {hash}{}{}",
        request.via.option(),
        context.home_option()
    ))
}
