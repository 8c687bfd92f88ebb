//! What one value must be, in words.

use super::quoting::{literal, name, quoted};
use super::{Words, say};
use crate::rules::operators::{Fields, Operator, Operators};

/// A way in which an operator allows more than a reader might think. Each is said once, at the end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Note {
    Star,
    Links,
    Query,
    Subdomains,
}

impl Words<'_> {
    pub(super) fn note(&self, note: Note) -> &'static str {
        match note {
            Note::Star => self.pick(
                "In a pattern, * stands for any characters but spaces, even /, @, commas and dots, or for none.",
                "格式中的 * 代表任意一段不含空白的字符，可以包含 /、@、逗号和点，也可以为空。",
            ),
            Note::Links => self.pick(
                "A link inside an allowed folder can lead outside it.",
                "允许的文件夹里如果有链接，可能通向文件夹之外。",
            ),
            Note::Query => self.pick(
                "A web address may have anything after its ?, and the site can redirect it elsewhere.",
                "网址中 ? 之后的内容不受限制，网站也可能把它跳转到别处。",
            ),
            Note::Subdomains => self.pick(
                "In a web address, *. stands for any subdomain.",
                "网址中的 *. 代表任意子域名。",
            ),
        }
    }

    /// One clause for each listed member. Where others pass, one that is not limited needs none.
    pub(super) fn members(&mut self, fields: &Fields) -> Vec<String> {
        let is_free = |it: &Operators| it.is_optional && it.all.is_empty();
        (fields.listed.iter())
            .filter(|(_, operators)| !(fields.protected.is_some() && is_free(operators)))
            .map(|(member, operators)| {
                let member = name(member);
                self.clause(&say!(self, "{member}", "{member} "), operators)
            })
            .collect()
    }

    pub(super) fn clause(&mut self, subject: &str, operators: &Operators) -> String {
        let (mut least, mut most, mut demands) = (None, None, Vec::<String>::new());
        for operator in &operators.all {
            match operator {
                Operator::Min(bound) => least = Some(bound),
                Operator::Max(bound) => most = Some(bound),
                _ => {}
            }
        }
        let range = least.zip(most);
        demands.extend(range.map(|(least, most)| {
            say!(
                self,
                "is from {least} to {most}",
                "在 {least} 到 {most} 之间（含两端）"
            )
        }));
        let is_in_range =
            |it: &Operator| range.is_some() && matches!(it, Operator::Min(_) | Operator::Max(_));
        let others = operators.all.iter().filter(|it| !is_in_range(it));
        demands.extend(others.map(|operator| self.demand(operator)));
        let demands = match demands.is_empty() {
            true => say!(self, "is anything", "可为任意值"),
            false => demands.join(self.pick(" and ", "，并且")),
        };
        let bare = subject.trim_end();
        match operators.is_optional {
            true => say!(
                self,
                "{subject} (if given) {demands}",
                "{bare}（可不填）{demands}"
            ),
            false => say!(self, "{subject} {demands}", "{subject}{demands}"),
        }
    }

    fn demand(&mut self, operator: &Operator) -> String {
        match operator {
            Operator::OneOf(options) => {
                match self.any_of(options.values().map(|it| literal(&it))) {
                    none if none.is_empty() => say!(
                        self,
                        "is one of an empty list, which nothing is",
                        "须取自一个空列表（无法满足）"
                    ),
                    options => say!(self, "is {options}", "为 {options}"),
                }
            }
            Operator::Min(least) => say!(self, "is at least {least}", "不小于 {least}"),
            Operator::Max(most) => say!(self, "is at most {most}", "不大于 {most}"),
            Operator::Prefix(prefix) => {
                let prefix = quoted(prefix);
                say!(self, "is at or below {prefix}", "为 {prefix} 或位于其下")
            }
            Operator::Glob(pattern) => {
                self.notes
                    .extend(pattern.contains('*').then_some(Note::Star));
                let pattern = quoted(pattern);
                say!(self, "matches {pattern}", "符合格式 {pattern}")
            }
            Operator::MaxLength(most) => say!(
                self,
                "has at most {most} characters or items",
                "不超过 {most} 个字符或 {most} 项"
            ),
            Operator::Path(root) => {
                self.notes.insert(Note::Links);
                let root = quoted(&root.written);
                say!(
                    self,
                    "is a file path at or below {root}",
                    "是 {root} 或其下的文件路径"
                )
            }
            Operator::Url(bases) => {
                let has_subdomains = bases.iter().any(|base| base.has_subdomains());
                self.notes
                    .extend(has_subdomains.then_some(Note::Subdomains));
                self.notes.insert(Note::Query);
                let bases = self.any_of(bases.iter().map(|base| quoted(&base.written)));
                say!(
                    self,
                    "is a web address at or below {bases}",
                    "是 {bases} 及其下的网址"
                )
            }
            Operator::Each(operators) => {
                let each = self.clause(self.pick("each item", "每一项"), operators);
                say!(
                    self,
                    "is a list (in which {each})",
                    "是一个列表（其中{each}）"
                )
            }
            Operator::Fields(fields) => {
                let members = self.members(fields);
                match self.all_of(&members) {
                    none if none.is_empty() => say!(self, "is an empty record", "是一条空记录"),
                    members => say!(
                        self,
                        "is a record (in which {members}, with nothing else)",
                        "是一条记录（其中 {members}，没有其他字段）"
                    ),
                }
            }
        }
    }
}
