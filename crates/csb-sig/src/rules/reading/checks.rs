//! Reading the operators on one value, and on the members of one object.

use std::collections::BTreeSet;

use csb_envelope::json::{self, Value};
use csb_envelope::settings::Mistake;
use csb_envelope::{Code, Refusal};

use super::{check_count, each_member, known_members, member, mistake, one_or_more};
use crate::rules::file_path::Root;
use crate::rules::operators::{Fields, Operator, Operators, brief};
use crate::rules::options::Options;
use crate::rules::spelling::fold;
use crate::rules::url_base::Base;
use crate::rules::{MAX_DEPTH, MAX_URL_BASES, OPERATORS, glob};

/// What some operators apply to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Resource,
    /// An argument, or a value so many levels within one.
    Argument(usize),
}

pub(super) fn read_operators(operators: &Value, place: Place) -> Result<Operators, Mistake> {
    let operators = known_members(operators, OPERATORS, "operator")?;
    let all: Vec<_> = each_member(operators, |name, operand| match name {
        "optional" => Ok(None),
        _ => read_operator(name, operand, place).map(Some),
    })?;
    Ok(Operators {
        is_optional: member(operators, "optional", |it| Ok(json::flag(it)?))? == Some(true),
        all: all.into_iter().flatten().collect(),
    })
}

fn read_operator(name: &str, operand: &Value, place: Place) -> Result<Operator, Mistake> {
    let number = || {
        let reason = || format!("{} is not a number", brief(operand));
        (operand.as_f64()).ok_or_else(|| mistake(reason(), "Write a number, with no quotes."))
    };
    let deeper = || match place {
        Place::Argument(depth) if depth >= MAX_DEPTH => Err(Mistake::from(Refusal::new(
            Code::TooLarge,
            format!("`each` and `fields` nest more than {MAX_DEPTH} deep"),
            "Check the deeper values in the host.",
        ))),
        Place::Argument(depth) => Ok(depth + 1),
        Place::Resource => Ok(1),
    };
    Ok(match name {
        "one_of" => Operator::OneOf(Options::new(json::array(operand)?.iter().map(|option| {
            match option.as_str().filter(|_| place == Place::Resource) {
                // A resource has lost its trailing `/`, unless that is all of it.
                Some(root @ "/") => root.into(),
                Some(resource) => resource.trim_end_matches('/').into(),
                None => option.clone(),
            }
        }))),
        "min" => Operator::Min(number()?),
        "max" => Operator::Max(number()?),
        "prefix" => Operator::Prefix(json::name(operand)?.into()),
        "glob" => Operator::Glob(glob::simplify(json::text(operand)?)),
        "max_length" => Operator::MaxLength(json::count(operand)?),
        "path" => Operator::Path(Root::new(json::text(operand)?).ok_or_else(|| {
            let next_step =
                r"Write the folder in full, such as /srv/data or C:\data, with no `..` or `~`.";
            mistake(
                format!("{} is not a plain, absolute path", brief(operand)),
                next_step,
            )
        })?),
        "url" => Operator::Url(read_bases(operand)?),
        "each" => Operator::Each(read_operators(operand, Place::Argument(deeper()?))?),
        _ => Operator::Fields(fields(read_listed(operand, deeper()?)?, None)),
    })
}

fn read_bases(bases: &Value) -> Result<Box<[Base]>, Mistake> {
    check_count(bases.as_array().map_or(1, Vec::len), MAX_URL_BASES, "bases")?;
    one_or_more(bases, |base| {
        Base::new(json::text(base)?).ok_or_else(|| {
            let next_step = "Write a scheme, a host and any path, such as https://*.example.com/api. All below that path passes.";
            mistake(format!("{} is not a plain base URL", brief(base)), next_step)
        })
    })
}

pub(super) fn read_listed(
    members: &Value,
    depth: usize,
) -> Result<Vec<(Box<str>, Operators)>, Mistake> {
    each_member(json::object(members)?, |name, operators| {
        Ok((
            name.into(),
            read_operators(operators, Place::Argument(depth))?,
        ))
    })
}

/// With `also_checked`, unlisted members pass, unless they could pass for a listed one or one of those.
pub(super) fn fields(
    mut listed: Vec<(Box<str>, Operators)>,
    also_checked: Option<&[&str]>,
) -> Fields {
    let is_listed = |name: &str| listed.iter().any(|(own, _)| **own == *name);
    let unlisted = also_checked
        .into_iter()
        .flatten()
        .filter(|name| !is_listed(name));
    let unlisted: BTreeSet<&str> = unlisted.copied().collect();
    let any = || Operators {
        is_optional: true,
        all: Box::default(),
    };
    listed.extend(unlisted.into_iter().map(|name| (name.into(), any())));
    listed.sort_by(|(a, _), (b, _)| a.cmp(b));
    let protected = also_checked.map(|_| {
        let folded: BTreeSet<_> = listed.iter().map(|(name, _)| fold(name)).collect();
        folded.into_iter().collect()
    });
    Fields {
        required: listed.iter().filter(|(_, it)| !it.is_optional).count(),
        listed: listed.into(),
        protected,
    }
}
