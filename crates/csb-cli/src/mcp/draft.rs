//! A first policy, from the tools that a server lists.

use std::time::Duration;

use anyhow::Result;
use csb_server::mcp::Target;
use serde_json::{Value, json};
use toml_edit::Key;

use crate::context::Context;

/// A launcher may first have to download the server.
const LISTING_TIME: Duration = Duration::from_secs(120);

/// About what a grant holds, as the rules' JSON.
const MAX_RULES_BYTES: usize = 10_000;

const HEADING: &str = r#"# Each call needs your approval. To let a tool run by itself, remove its `approval` and limit its
# arguments, as in: args.path = { path = "/srv/data" }
# A tool with no rule is hidden and refused. So are the actions "resources/read" and "prompts/get".
"#;

pub(super) fn print(target: &Target, context: &Context) -> Result<()> {
    let tools = tokio::runtime::Runtime::new()?.block_on(target.tools(LISTING_TIME))?;
    let mut rules: Vec<Value> = Vec::new();
    for rule in tools.iter().filter_map(rule_for) {
        if rules
            .iter()
            .all(|it| it.get("action") != rule.get("action"))
        {
            rules.push(rule);
        }
    }
    if json!(rules).to_string().len() > MAX_RULES_BYTES {
        context.advise("a grant cannot hold a rule for each of these tools, so they share one");
        let actions = Vec::from_iter(rules.iter().map(|rule| rule.get("action")));
        rules = vec![json!({"action": actions, "other_args": true, "approval": {}})];
    }
    let written = match rules.is_empty() {
        true => "rules = []".into(),
        false => String::from_iter(rules.iter().map(as_toml)),
    };
    context.show(
        &json!({"rules": rules}),
        format_args!("{HEADING}{}", written.trim_end()),
    )
}

/// A server's descriptions are left out, since they could talk its reader into anything.
fn rule_for(tool: &Value) -> Option<Value> {
    let name = tool
        .get("name")?
        .as_str()
        .filter(|name| !["", "*"].contains(name))?;
    let schema = |member| {
        tool.get("inputSchema")
            .and_then(|schema| schema.get(member))
    };
    let required = schema("required").and_then(Value::as_array);
    let check = |name: &String| match required.is_some_and(|all| all.iter().any(|it| it == name)) {
        true => json!({}),
        false => json!({"optional": true}),
    };
    let properties = schema("properties")
        .and_then(Value::as_object)
        .into_iter()
        .flatten();
    let args = serde_json::Map::from_iter(properties.map(|(name, _)| (name.clone(), check(name))));
    let is_open = schema("additionalProperties").is_some_and(|it| it != false);
    Some(json!({"action": name, "args": args, "other_args": is_open, "approval": {}}))
}

fn as_toml(rule: &Value) -> String {
    let action = rule
        .get("action")
        .and_then(|it| toml::Value::try_from(it).ok());
    let mut lines = vec![format!(
        "\n[[rules]]\naction = {}",
        crate::output::or_dash(action)
    )];
    for (name, check) in rule
        .get("args")
        .and_then(Value::as_object)
        .into_iter()
        .flatten()
    {
        let check = check
            .get("optional")
            .map_or("{}", |_| "{ optional = true }");
        lines.push(format!("args.{} = {check}", Key::new(name)));
    }
    lines.extend(
        rule.get("other_args")
            .filter(|it| **it == true)
            .map(|_| "other_args = true".into()),
    );
    lines.join("\n") + "\napproval = true\n"
}
