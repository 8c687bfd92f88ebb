//! The keyword arguments of a grant and of an instruction.
//!
//! An unknown one is an error, since a misspelt limit must not give a wider grant.

use csb::envelope::Envelope;
use csb::{Audience, Instruction, Level, Order, Part, Scopes, Terms};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde_json::{Value, json};

use crate::errors::Result;
use crate::json::Json;

/// A grant's terms, with its policy still unread. That takes the aliases that a node knows.
#[derive(Debug)]
pub(crate) struct Draft {
    terms: Terms,
    policy: Option<String>,
}

impl Draft {
    pub(crate) fn read(
        holder: &str,
        scopes: &[String],
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> Result<Self> {
        let keywords = Keywords::of(keywords)?;
        let mut terms = Terms::new(&holder.parse()?, Scopes::new(scopes)?, keywords.level()?);
        if let Some(lifetime) = keywords.take("lifetime")? {
            terms = terms.with_lifetime(lifetime);
        }
        if let Some(audience) = keywords.take::<Vec<String>>("at")? {
            if audience.is_empty() {
                let next_step = "Name an executor or a domain, or leave it out.";
                return Err(csb::Refusal::malformed("`at` is empty", next_step).into());
            }
            for name in audience {
                terms = terms.with_audience(name.parse::<Audience>()?);
            }
        }
        if let Some(uses) = keywords.take("max_uses")? {
            terms = terms.with_max_uses(uses);
        }
        if keywords.take("can_delegate")? == Some(true) {
            terms = terms.can_delegate();
        }
        if keywords.take("private")? == Some(true) {
            terms = terms.private();
        }
        let policy = keywords.take("policy")?.map(|Json(policy)| match policy {
            Value::String(text) => text,
            object => object.to_string(),
        });
        keywords.check_all_taken()?;
        Ok(Self { terms, policy })
    }

    pub(crate) fn into_terms(self, issuer: &csb::Node) -> Result<Terms> {
        let Some(policy) = self.policy else {
            return Ok(self.terms);
        };
        let constraints = csb::read_policy(policy, &*issuer.directory()?)?;
        Ok(self.terms.with_constraints(constraints))
    }
}

pub(crate) fn read_order(
    executor: &str,
    scopes: &[String],
    text: Option<String>,
    keywords: Option<&Bound<'_, PyDict>>,
) -> Result<Order> {
    let keywords = Keywords::of(keywords)?;
    let order = Order::new(&executor.parse()?, Scopes::new(scopes)?, keywords.level()?);
    let mut order = text.into_iter().fold(order, Order::with_text);
    if let Some(Json(parts)) = keywords.take("parts")? {
        order = read_parts(&parts)?
            .into_iter()
            .fold(order, Order::with_part);
    }
    if let Some(Json(instruction)) = keywords.take("instruction")? {
        order = order.with_instruction(Instruction::from_json(&instruction)?);
    }
    if let Some(lifetime) = keywords.take("lifetime")? {
        order = order.with_lifetime(lifetime);
    }
    if let Some(jti) = keywords.take::<String>("jti")? {
        order = order.with_jti(jti);
    }
    if let Some(cause) = keywords.take::<String>("caused_by")? {
        order = order.caused_by(cause.parse()?);
    }
    if let Some(id) = keywords.take::<String>("task_id")? {
        order = order.with_task_id(id);
    }
    if let Some(id) = keywords.take::<String>("context_id")? {
        order = order.with_context_id(id);
    }
    keywords.check_all_taken()?;
    Ok(order)
}

/// Reads `parts` as an executor will, within a request.
fn read_parts(parts: &Value) -> Result<Vec<Part>> {
    let request =
        json!({"jsonrpc": "2.0", "method": "SendMessage", "params": {"message": {"parts": parts}}});
    let limit = csb::envelope::MESSAGE_BYTES_CEILING;
    let envelope = Envelope::parse_up_to(limit, request.to_string().as_bytes())?;
    Ok(envelope.parts().into())
}

/// The keyword arguments that have not been read yet. `None` stands for the default.
struct Keywords<'py>(Option<Bound<'py, PyDict>>);

impl<'py> Keywords<'py> {
    fn of(given: Option<&Bound<'py, PyDict>>) -> PyResult<Self> {
        given.map(|given| given.copy()).transpose().map(Self)
    }

    fn take<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<Option<T>> {
        let Some(left) = &self.0 else {
            return Ok(None);
        };
        let value = left.call_method1("pop", (name, left.py().None()))?;
        value.extract::<Option<T>>().map_err(|error| {
            let error: PyErr = error.into();
            match error.is_instance_of::<PyTypeError>(left.py()) {
                true => PyTypeError::new_err(format!("'{name}': {}", error.value(left.py()))),
                false => error,
            }
        })
    }

    fn level(&self) -> Result<Level> {
        let level = self.take::<String>("level")?;
        Ok(level.map_or(Ok(Level::Execute), |level| level.parse())?)
    }

    fn check_all_taken(self) -> PyResult<()> {
        match self.0.and_then(|left| left.keys().iter().next()) {
            Some(name) => Err(PyTypeError::new_err(format!(
                "unexpected keyword argument '{name}'"
            ))),
            None => Ok(()),
        }
    }
}
