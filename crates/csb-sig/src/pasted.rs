//! Tokens and JSON as chat, mail and Markdown deliver them.
//!
//! Use these functions on what a person hands over. A token inside a message is read exactly, by
//! [`Token`]'s `FromStr`. Nothing here verifies anything, so a wrong reading can only fail later.
//!
//! ```
//! let mail = "> Here it is:\n> ```json\n> {\"level\": \"execute\"}\n> ```\n";
//! assert_eq!(csb_sig::pasted::content(mail).trim(), "{\"level\": \"execute\"}");
//! ```

use std::borrow::Cow;

use csb_envelope::{Code, Quoted, Refusal};

use crate::{Chain, Token};

/// An Ed25519 signature in base64url. Its length shows where one token ends and the next begins.
const SIGNATURE_CHARS: usize = 86;

/// How a token starts: `{"` and a letter, in base64url.
const TOKEN_START: &str = "eyJ";

/// `text` without its byte order mark, `>` quoting and code fences, and without the prose around
/// those fences. Each line keeps its number, so that an error can name it.
pub fn content(text: &str) -> Cow<'_, str> {
    let text = text.trim_start_matches('\u{feff}');
    let lines = || text.lines().map(Line::read);
    let fences: usize = lines().map(|line| line.fences()).sum();
    let is_quoted = || text.lines().any(|line| line.trim_start().starts_with('>'));
    if fences == 0 && !is_quoted() {
        return text.into();
    }
    let (mut kept, mut is_inside) = (String::with_capacity(text.len()), false);
    for line in lines() {
        is_inside ^= line.starts_with_fence;
        // What looks like content is never dropped as prose, so that none is lost unnoticed.
        let is_content = line.text.contains(TOKEN_START)
            || line.text.starts_with('{')
            || line.text.contains("{\"");
        if is_inside || is_content || fences < 2 {
            kept.push_str(line.text);
        }
        kept.push('\n');
        is_inside ^= line.ends_with_fence;
    }
    kept.into()
}

/// The tokens in `text`, in order, up to 16.
///
/// Beside what [`content`] removes, they may be indented, in quotation marks, and wrapped at any
/// width, with or without anything between them. Any other text is refused, by its line.
pub fn tokens(text: &str) -> Result<Vec<Token>, Refusal> {
    let mut tokens = Vec::new();
    each_token(text, |token| {
        if tokens.len() == Chain::MAX_READ {
            return Err(Refusal::new(
                Code::TooLarge,
                format!("the text has more than {} tokens", Chain::MAX_READ),
                "Give one chain or one statement at a time.",
            ));
        }
        tokens.push(token.parse()?);
        Ok(())
    })?;
    Ok(tokens)
}

/// Like [`tokens`], for text that must hold exactly one.
pub fn token(text: &str) -> Result<Token, Refusal> {
    match <[Token; 1]>::try_from(tokens(text)?) {
        Ok([token]) => Ok(token),
        Err(all) => Err(Refusal::malformed(
            format!("the text has {} tokens, where one is needed", all.len()),
            "Give each statement by itself.",
        )),
    }
}

/// Refuses the JSON object of §6.1.2, and says what to write in its place.
///
/// No reader takes that object. Ask this when one has refused `text`, for a better error.
pub fn check_not_delegation_message(text: &[u8]) -> Result<(), Refusal> {
    let members = text.trim_ascii_start().strip_prefix(b"{");
    let first = members.unwrap_or_default().trim_ascii_start();
    if !first.starts_with(br#""delegation_message""#) {
        return Ok(());
    }
    Err(Refusal::malformed(
        "it is the `delegation_message` object of §6.1.2, whose `signature` cannot be checked: \
         it covers no exact bytes, and the payload has no `iss`",
        "Have the Origin sign the same terms as a compact JWT, with `csb grant HOLDER --id \
         DELEGATION_ID --name GRANTEE --scope SCOPE --level LEVEL --at AUD` or `Chain::grant`. \
         The holder then sends it with `csb instruct --chain` or `Order::sign`.",
    ))
}

/// Hands `take` the compact text of each token in `text`.
pub(crate) fn each_token(
    text: &str,
    mut take: impl FnMut(&str) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    let text = content(text);
    check_not_delegation_message(text.as_bytes())?;
    let mut token = Partial::default();
    for (line, number) in text.lines().zip(1_usize..) {
        // Quoted-printable mail ends a wrapped line with `=`.
        let line = line.trim_end();
        let line = line.strip_suffix('=').unwrap_or(line);
        for character in line.chars().filter(|character| !is_filler(*character)) {
            if !token.push(character, number) {
                return Err(not_a_token(line, number, character));
            }
            if token.text.len() > Token::MAX_BYTES {
                return Err(Refusal::new(
                    Code::TooLarge,
                    format!("the token is over the limit of {} bytes", Token::MAX_BYTES),
                    "Check that it is the right text.",
                )
                .within(format_args!("line {}", token.line)));
            }
            if token.signature_chars == SIGNATURE_CHARS {
                let whole = std::mem::take(&mut token);
                whole.check_start()?;
                take(&whole.text)?;
            }
        }
    }
    token.check_empty()?;
    if !text.trim().is_empty() && text.chars().all(|it| is_filler(it) || it == '=') {
        return Err(Refusal::malformed("the text has no token", COPY_AGAIN));
    }
    Ok(())
}

/// What editors, shells and Markdown put in and around a token. None of it is ever part of one.
fn is_filler(character: char) -> bool {
    character.is_whitespace()
        || matches!(
            character,
            '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}'
        )
        || matches!(character, '\\' | '`' | '"' | '\'' | '“' | '”' | '‘' | '’')
}

fn not_a_token(line: &str, number: usize, character: char) -> Refusal {
    let reason = match character {
        '.' => format!("line {number} has a dot where no token has one"),
        _ => format!(
            "line {number}, {}, has {character:?}, which is never part of a token",
            Quoted::new(line.trim_start())
        ),
    };
    Refusal::malformed(reason, COPY_AGAIN)
}

const COPY_AGAIN: &str = "Copy each token whole: it starts with eyJ, and ends with a dot and its \
    Ed25519 signature in base64url. Leave out other text, or put the tokens in a code fence.";

/// A token that has been read so far.
#[derive(Default)]
struct Partial {
    text: String,
    /// The line where it starts.
    line: usize,
    dots: usize,
    signature_chars: usize,
}

impl Partial {
    /// Returns false if `character` cannot come next.
    fn push(&mut self, character: char, line: usize) -> bool {
        match character {
            '.' if self.dots < 2 => self.dots += 1,
            'A'..='Z' | 'a'..='z' | '0'..='9' | '-' | '_' => {
                self.signature_chars += usize::from(self.dots == 2);
            }
            _ => return false,
        }
        if self.text.is_empty() {
            self.line = line;
        }
        self.text.push(character);
        true
    }

    /// Words before a token run into its header. In base64url, `{` starts with `e`.
    fn check_start(&self) -> Result<(), Refusal> {
        if self.text.starts_with('e') {
            return Ok(());
        }
        let reason = format!("line {} does not start a token", self.line);
        Err(Refusal::malformed(reason, COPY_AGAIN))
    }

    fn check_empty(&self) -> Result<(), Refusal> {
        let fault = match self.dots {
            _ if self.text.is_empty() => return Ok(()),
            2 => format!(
                "is cut short or has a placeholder: its signature has {} of {SIGNATURE_CHARS} characters",
                self.signature_chars
            ),
            _ if self.text.starts_with(TOKEN_START) => "is cut short before its signature".into(),
            _ => "is not a token".into(),
        };
        let reason = format!("the text that starts on line {} {fault}", self.line);
        Err(Refusal::malformed(reason, COPY_AGAIN))
    }
}

/// One line, without its quoting and fences. Chat puts a fence on the same line as what it holds.
struct Line<'a> {
    text: &'a str,
    starts_with_fence: bool,
    ends_with_fence: bool,
}

impl<'a> Line<'a> {
    fn read(line: &'a str) -> Self {
        let is_quoting = |character: char| character == '>' || character.is_whitespace();
        let mut text = line.trim_start_matches(is_quoting).trim_end();
        let starts_with_fence = text.starts_with("```") || text.starts_with("~~~");
        if starts_with_fence {
            text = text.trim_start_matches(['`', '~']).trim_start();
        }
        let ends_with_fence = text.ends_with("```");
        if ends_with_fence {
            text = text.trim_end_matches('`');
        }
        let is_language = !text.starts_with('{') && !text.contains(TOKEN_START);
        if starts_with_fence && is_language {
            text = "";
        }
        Self {
            text,
            starts_with_fence,
            ends_with_fence,
        }
    }

    fn fences(&self) -> usize {
        usize::from(self.starts_with_fence) + usize::from(self.ends_with_fence)
    }
}
