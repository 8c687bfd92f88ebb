//! What is left of budgets, and what an order would get. None of it spends or records anything.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use csb_envelope::json::{self, Members, Object};
use csb_envelope::{Code, Instruction, Refusal, Scopes};
use csb_node::{Error, Node};
use csb_sig::rules::RuleSource;
use csb_sig::{Chain, Grant, Order};
use serde_json::{Value, json};

use super::parameters::{Parameters, check_members};
use super::{Answer, Api, Caller};
use crate::blocking;
use crate::body::{self, Purpose};

pub(super) async fn list(
    State(api): State<Arc<Api>>,
    caller: Caller,
    mut parameters: Parameters,
) -> Answer<Value> {
    let after = parameters.take_cursor()?;
    parameters.end()?;
    let page = blocking::call(&api.node, move |node| {
        let mut budgets = match after {
            None if caller.is_host => node.budgets().own()?,
            _ => Vec::new(),
        };
        let (of_grants, next) = node.budgets().of_grants(Some(&caller.did), after)?;
        budgets.extend(of_grants);
        Ok(json!({"budgets": budgets, "next": next.map(|it| it.to_string())}))
    });
    Ok(Json(page.await?))
}

pub(super) async fn of_chain(
    State(api): State<Arc<Api>>,
    caller: Caller,
    request: Request,
) -> Answer<Value> {
    const SHAPE: &str = r#"Send {"grants":["…"]}, with the root grant first."#;
    answer(&api, request, move |node, asked| {
        check_members(asked, "the request", &["grants"], SHAPE)?;
        let chain = read_chain(node, &caller, asked)?;
        Ok(json!({"budgets": node.budgets().of(&chain)?}))
    })
    .await
}

pub(super) async fn dry_run(
    State(api): State<Arc<Api>>,
    caller: Caller,
    request: Request,
) -> Answer<Value> {
    answer(&api, request, move |node, asked| {
        let order = read_order(node, asked)?;
        let chain = read_chain(node, &caller, asked)?;
        match node.dry_run(&chain, &order) {
            Ok(mut dry_run) => {
                let may_see =
                    |source: &RuleSource| caller.is_host || matches!(source, RuleSource::Grant(_));
                dry_run.charges.retain(|it| may_see(it.source()));
                dry_run.balances.retain(|it| may_see(it.source()));
                Ok(json!({"allowed": true, "dry_run": dry_run}))
            }
            Err(Error::Refused(refusal)) if refusal.code() != Code::Unavailable => {
                Ok(json!({"allowed": false, "refusal": refusal}))
            }
            Err(error) => Err(error),
        }
    })
    .await
}

/// A partner may ask too, so the body takes its turn for memory as a stranger's does.
async fn answer(
    api: &Api,
    request: Request,
    respond: impl FnOnce(&Node, &Object) -> Result<Value, Error> + Send + 'static,
) -> Answer<Value> {
    let (head, body) = request.into_parts();
    let body = body::receive(&api.node, &head, body, Purpose::Other).await?;
    let answer = blocking::call(&api.node, move |node| {
        respond(node, &json::parse_object(body.bytes())?)
    });
    Ok(Json(answer.await?))
}

fn read_order(node: &Node, asked: &Object) -> Result<Order, Refusal> {
    const SHAPE: &str =
        r#"Send {"grants":["…"],"scope":["…"],"level":"execute"}, with an optional "instruction"."#;
    check_members(
        asked,
        "a dry run",
        &["grants", "scope", "level", "instruction"],
        SHAPE,
    )?;
    let members = Members::of(asked);
    let scopes = members.required("scope", |it| Scopes::new(texts(it)?))?;
    let level = members.required("level", |it| json::text(it)?.parse())?;
    let instruction = members.optional("instruction", Instruction::from_json)?;
    let order = Order::new(node.did(), scopes, level);
    Ok(instruction.into_iter().fold(order, Order::with_instruction))
}

/// The names in the chain are only claimed here. The node verifies them before it tells anything.
fn read_chain(node: &Node, caller: &Caller, asked: &Object) -> Result<Chain, Refusal> {
    let grants = Members::of(asked).required("grants", texts)?;
    let chain: Chain = grants.join("\n").parse()?;
    let Some(root) = chain.grants().first() else {
        return Err(Refusal::malformed(
            "`grants` is empty",
            "Give each grant of the chain, root first.",
        ));
    };
    let holders = chain.grants().iter().map(Grant::holder);
    let principals = Vec::from_iter([root.grantor()].into_iter().chain(holders).cloned());
    if caller.may_see(node, &principals, None) {
        return Ok(chain);
    }
    Err(Refusal::new(
        Code::WrongHolder,
        format!(
            "{} neither issued nor holds a grant of this chain",
            caller.did
        ),
        "Ask with a token from one of the chain's principals, or from the node's own home.",
    ))
}

fn texts(list: &Value) -> Result<Vec<&str>, Refusal> {
    let not_a_list = || Refusal::malformed("it is not an array", "Give an array of strings.");
    list.as_array()
        .ok_or_else(not_a_list)?
        .iter()
        .map(json::text)
        .collect()
}
