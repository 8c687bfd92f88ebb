//! JSON and text, to and from Python. No error quotes a value, since that may be a secret.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyMapping, PyString, PyTuple};
use serde::Serialize;
use serde_json::{Number, Value};

use crate::errors::{Error, Result};

/// It stops a list that contains itself. The library has a lower limit of its own.
const MAX_DEPTH: usize = 128;

/// A value that Python sees as `dict`, `list`, `str`, `int`, `float`, `bool` or `None`.
#[derive(Debug)]
pub(crate) struct Json(pub(crate) Value);

impl Json {
    pub(crate) fn of(value: impl Serialize) -> Result<Self> {
        let value = serde_json::to_value(value);
        value.map(Self).map_err(|error| {
            let next_step = "Report this as a bug in csb.";
            csb::Refusal::new(csb::Code::Unavailable, error.to_string(), next_step).into()
        })
    }
}

impl<'py> IntoPyObject<'py> for Json {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        to_python(py, &self.0)
    }
}

impl FromPyObject<'_, '_> for Json {
    type Error = Error;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> Result<Self> {
        from_python(&object, 0).map(Self)
    }
}

pub(crate) fn to_python<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Null => py.None().into_bound_py_any(py),
        Value::Bool(flag) => flag.into_bound_py_any(py),
        Value::Number(number) => match number.as_i128() {
            Some(whole) => whole.into_bound_py_any(py),
            None => number.as_f64().into_bound_py_any(py),
        },
        Value::String(text) => text.into_bound_py_any(py),
        Value::Array(items) => {
            let items = items.iter().map(|item| to_python(py, item));
            items.collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        Value::Object(members) => {
            let dict = PyDict::new(py);
            for (name, member) in members {
                dict.set_item(name, to_python(py, member)?)?;
            }
            Ok(dict.into_any())
        }
    }
}

fn from_python(object: &Bound<'_, PyAny>, depth: usize) -> Result<Value> {
    if depth > MAX_DEPTH {
        Err(not_json("a value that is nested too deeply"))
    } else if object.is_none() {
        Ok(Value::Null)
    } else if let Ok(text) = object.cast::<PyString>() {
        text_of(text).map(Value::String)
    } else if let Ok(flag) = object.cast::<PyBool>() {
        Ok(flag.is_true().into())
    } else if object.is_instance_of::<PyInt>() {
        let whole = object.extract::<i64>().map(Value::from);
        whole.map_err(|_| not_json("an integer of over 64 bits"))
    } else if let Ok(float) = object.cast::<PyFloat>() {
        let number = Number::from_f64(float.value()).map(Value::Number);
        number.ok_or_else(|| not_json("NaN or infinity"))
    } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
        (object.try_iter()?)
            .map(|item| from_python(&item?, depth + 1))
            .collect()
    } else if let Ok(mapping) = object.cast::<PyMapping>() {
        let member = |item: Bound<'_, PyAny>| {
            let (name, value) = (item.get_item(0)?, item.get_item(1)?);
            let name =
                (name.cast::<PyString>()).map_err(|_| not_json("a key that is not a str"))?;
            Ok((text_of(name)?, from_python(&value, depth + 1)?))
        };
        mapping.items()?.iter().map(member).collect()
    } else {
        let kind = object.get_type().name()?;
        Err(not_json(&format!("a value of type {kind}")))
    }
}

fn text_of(text: &Bound<'_, PyString>) -> Result<String> {
    let text = text.to_str().map(str::to_owned);
    text.map_err(|_| not_json("a str with a lone surrogate"))
}

fn not_json(what: &str) -> Error {
    let reason = format!("{what} has no JSON form");
    csb::Refusal::malformed(reason, "Pass str, int, float, bool, None, list or dict.").into()
}

/// A request as `bytes` or as `str`, which can be read without the GIL.
#[derive(Debug, FromPyObject)]
pub(crate) enum Body {
    #[pyo3(annotation = "bytes")]
    Bytes(PyBackedBytes),
    #[pyo3(annotation = "str")]
    Text(PyBackedStr),
}

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Text(text) => text.as_bytes(),
        }
    }
}
