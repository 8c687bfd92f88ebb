//! What the grants and approvals of an inspected file say, in plain words.

use csb::{Did, Grant, InstructionId, Language, Refusal, Token};
use csb_envelope::json::{self, Members};
use csb_envelope::{Names, Quoted};
use serde_json::Value;

use crate::context::Context;

/// What one token says.
pub(super) struct Passage {
    /// The JSON pointer to the token.
    pub(super) pointer: String,
    pub(super) heading: String,
    pub(super) sentences: Vec<String>,
}

/// A passage for each grant and approval that `file` is made of, and for each grant of a request.
///
/// A token that is only quoted, in a part or a claim, gets none: it could pass for the authority.
pub(super) fn passages(
    file: &Value,
    language: Option<Language>,
    context: &Context,
) -> Vec<Passage> {
    let list = if file.is_array() {
        ""
    } else {
        "/authority/grants"
    };
    let places = match file.pointer(list).and_then(Value::as_array) {
        Some(items) => Vec::from_iter((0..items.len()).map(|at| format!("{list}/{at}"))),
        None => vec![String::new()],
    };
    let tokens = places.into_iter().zip(1..).filter_map(|(pointer, number)| {
        let token: Token = file.pointer(&pointer)?.as_str()?.parse().ok()?;
        (Grant::is_kind_of(&token) || token.kind() == Some("approval"))
            .then_some((pointer, number, token))
    });
    let mut voice = None;
    let passages = tokens.map(|(pointer, number, token)| {
        let voice = voice.get_or_insert_with(|| Voice::of(language, context));
        let (heading, sentences) = match Grant::is_kind_of(&token) {
            true => voice.grant(number, &token),
            false => voice.approval(&token),
        };
        Passage {
            pointer,
            heading,
            sentences,
        }
    });
    passages.collect()
}

struct Voice {
    language: Language,
    names: Names,
}

impl Voice {
    /// The home only lends its language and its aliases, so one that does not open is no error.
    fn of(language: Option<Language>, context: &Context) -> Self {
        let node = context.node().ok();
        let directory = node.as_ref().and_then(|node| node.directory().ok());
        let configured = node.as_ref().map(|node| node.config().language);
        Self {
            language: language.or(configured).unwrap_or_default(),
            names: directory
                .map(|it| it.aliases().collect())
                .unwrap_or_default(),
        }
    }

    fn say<T>(&self, english: T, chinese: T) -> T {
        match self.language {
            Language::Chinese => chinese,
            _ => english,
        }
    }

    fn name(&self, did: &Did) -> String {
        match self.names.alias(did) {
            Some(alias) => format!("{} ({did})", Quoted::new(alias)),
            None => did.to_string(),
        }
    }

    fn grant(&self, number: usize, token: &Token) -> (String, Vec<String>) {
        match token.as_str().parse::<Grant>() {
            Ok(grant) => {
                let (id, holder) = (Quoted::new(grant.id()), self.name(grant.holder()));
                let heading = self.say(
                    format!("Grant {number}, {id}, to {holder}:"),
                    format!("授权 {number}（{id}），授予 {holder}："),
                );
                let sentences = grant.constraints().describe(self.language, &self.names);
                (heading, sentences)
            }
            Err(refusal) => {
                let reason = refusal.reason();
                let sentence = self.say(
                    format!("It allows nothing, because it is not a valid grant: {reason}."),
                    format!("不允许任何操作，因为它不是有效的授权：{reason}。"),
                );
                let heading = self.say(format!("Grant {number}:"), format!("授权 {number}："));
                (heading, vec![sentence])
            }
        }
    }

    fn approval(&self, token: &Token) -> (String, Vec<String>) {
        let sentence = self.answer(token).unwrap_or_else(|refusal| {
            let reason = refusal.reason();
            self.say(
                format!("It counts for nothing, because it is not a valid answer: {reason}."),
                format!("不起作用，因为它不是有效的答复：{reason}。"),
            )
        });
        let heading = self.say("An approver's answer:", "审批答复：");
        (heading.into(), vec![sentence])
    }

    fn answer(&self, token: &Token) -> Result<String, Refusal> {
        let claims = Members::of(token.claims());
        let issuer = claims.required("iss", json::name)?;
        let approver = (issuer.parse())
            .map_or_else(|_| Quoted::new(issuer).to_string(), |did| self.name(&did));
        let id: InstructionId = claims.required("instruction_id", json::parsed)?;
        let executors = claims.required("aud", |audience| match audience.is_array() {
            true => json::list(audience, json::parsed::<Did>),
            false => Ok(vec![json::parsed(audience)?]),
        })?;
        let at = Vec::from_iter(executors.iter().map(|did| self.name(did))).join(", ");
        let verb = match claims.required("approve", json::flag)? {
            true => self.say("approves", "批准"),
            false => self.say("declines", "拒绝"),
        };
        Ok(self.say(
            format!("{approver} {verb} the instruction {id}, which waits at {at}."),
            format!("{approver} {verb}了在 {at} 等待的指令 {id}。"),
        ))
    }
}
