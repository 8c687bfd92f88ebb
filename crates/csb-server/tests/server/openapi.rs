//! Holds every answer that the other tests get from the API to its OpenAPI document.

use std::sync::OnceLock;

use serde_json::{Value, json};

use crate::world::{World, read};

struct Described {
    method: String,
    path: String,
    status: String,
    schema: boon::SchemaIndex,
}

/// Gives `answer` back. A path that the document lacks, such as the agent's, is not checked.
pub(crate) fn check(method: &str, path: &str, answer: (u16, Value)) -> (u16, Value) {
    static COMPILED: OnceLock<(boon::Schemas, Vec<Described>)> = OnceLock::new();
    // A server of its own, since some tests count the requests to theirs.
    let (schemas, answers) = COMPILED.get_or_init(|| compile(&World::alone()));
    let segments: Vec<_> = path.split('?').next().unwrap().split('/').collect();
    let candidates = answers.iter().filter(|described| {
        let pattern: Vec<_> = described.path.split('/').collect();
        let mut pairs = pattern.iter().zip(&segments);
        described.method == method
            && [&*answer.0.to_string(), "default"].contains(&&*described.status)
            && pattern.len() == segments.len()
            && pairs.all(|(pattern, segment)| pattern == segment || *pattern == "{id}")
    });
    let closest =
        candidates.min_by_key(|found| (found.path.contains('{'), found.status == "default"));
    if let Some(found) = closest
        && let Err(fault) = schemas.validate(&answer.1, found.schema)
    {
        panic!("{path} gave {answer:?}: {fault:#}");
    }
    answer
}

fn compile(world: &World) -> (boon::Schemas, Vec<Described>) {
    let (_, document) = read(world.request("GET", "/openapi.json", &[], ""));
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler
        .add_resource("urn:csb:api", json!({"components": document["components"]}))
        .unwrap();
    let mut answers = Vec::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            for (status, response) in operation["responses"].as_object().unwrap() {
                let content = response["content"]
                    .as_object()
                    .unwrap()
                    .values()
                    .next()
                    .unwrap();
                let location =
                    format!("urn:csb:api{}", content["schema"]["$ref"].as_str().unwrap());
                answers.push(Described {
                    method: method.clone(),
                    path: path.clone(),
                    status: status.clone(),
                    schema: compiler.compile(&location, &mut schemas).unwrap(),
                });
            }
        }
    }
    (schemas, answers)
}
