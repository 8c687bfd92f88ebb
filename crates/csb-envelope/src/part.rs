use std::borrow::Cow;
use std::iter;
use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};

use crate::json::{self, Lazy, Member, Object, Raw, Value};
use crate::{Carrier, Digest, Refusal};

/// One piece of a message: text, data, bytes or a link.
///
/// A part holds exactly what a signature covers, and serialises in A2A 1.0 spelling whichever
/// carrier it came in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    content: Content,
    /// `None` if it would be empty. A message can have 400,000 parts, so a bare one is small.
    details: Option<Box<Details>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
enum Content {
    Text(Box<str>),
    Data(Lazy<Value>),
    Raw(Box<str>),
    Url(Box<str>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Details {
    filename: Box<str>,
    media_type: Box<str>,
    /// `None` if it has no members.
    metadata: Option<Lazy<Object>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Text,
    Data,
    Raw,
    Url,
}

impl Kind {
    /// The member that holds the content in A2A 1.0.
    fn member(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Data => "data",
            Self::Raw => "raw",
            Self::Url => "url",
        }
    }

    /// The `kind` of A2A 0.3, which is the `type` of `tasks/send`.
    fn tag(self) -> &'static str {
        match self {
            Self::Raw | Self::Url => "file",
            Self::Text | Self::Data => self.member(),
        }
    }
}

impl Part {
    /// A part that holds text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::new(Content::Text(text.into().into()))
    }

    /// A part that holds structured data.
    pub fn data(data: impl Into<Value>) -> Self {
        Self::new(Content::Data(Lazy::of(data.into())))
    }

    pub(crate) fn of_lazy_data(data: Lazy<Value>) -> Self {
        Self::new(Content::Data(data))
    }

    /// A part that holds a file's bytes.
    pub fn raw(bytes: &[u8]) -> Self {
        Self::new(Content::Raw(STANDARD.encode(bytes).into()))
    }

    /// A part that points to a file. A signature covers the address, not what is found there.
    pub fn url(url: impl Into<String>) -> Self {
        Self::new(Content::Url(url.into().into()))
    }

    fn new(content: Content) -> Self {
        Self {
            content,
            details: None,
        }
    }

    /// Names the file.
    #[must_use]
    pub fn with_filename(self, filename: impl Into<String>) -> Self {
        self.with_details(|details| details.filename = filename.into().into())
    }

    /// Gives the media type, such as `text/plain`.
    #[must_use]
    pub fn with_media_type(self, media_type: impl Into<String>) -> Self {
        self.with_details(|details| details.media_type = media_type.into().into())
    }

    /// Attaches metadata, which is signed with the part.
    #[must_use]
    pub fn with_metadata(self, metadata: Object) -> Self {
        let metadata = (!metadata.is_empty()).then(|| Lazy::of(metadata));
        self.with_details(|details| details.metadata = metadata)
    }

    fn with_details(mut self, change: impl FnOnce(&mut Details)) -> Self {
        let mut details = self.details.map_or_else(Details::default, |own| *own);
        change(&mut details);
        self.details = (details != Details::default()).then(|| details.into());
        self
    }

    /// The text, if this is a text part.
    pub fn as_text(&self) -> Option<&str> {
        match &self.content {
            Content::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The data, if this is a data part.
    ///
    /// The first call builds the value, which can take 130 times the size of its text. So call it
    /// only once the sender is known, as it is for an admitted instruction.
    pub fn as_data(&self) -> Option<&Value> {
        self.lazy_data().map(Lazy::get)
    }

    pub(crate) fn lazy_data(&self) -> Option<&Lazy<Value>> {
        match &self.content {
            Content::Data(data) => Some(data),
            _ => None,
        }
    }

    /// The file's bytes in base64, as sent, if this is a raw part.
    pub fn as_raw(&self) -> Option<&str> {
        match &self.content {
            Content::Raw(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The address, if this is a URL part.
    pub fn as_url(&self) -> Option<&str> {
        match &self.content {
            Content::Url(url) => Some(url),
            _ => None,
        }
    }

    /// The file's name, if it has one.
    pub fn filename(&self) -> Option<&str> {
        Some(&*self.details.as_ref()?.filename).filter(|name| !name.is_empty())
    }

    /// The media type, if it has one.
    pub fn media_type(&self) -> Option<&str> {
        Some(&*self.details.as_ref()?.media_type).filter(|name| !name.is_empty())
    }

    /// The part's own metadata. The first call builds it, as for [`as_data`](Self::as_data).
    pub fn metadata(&self) -> &Object {
        static NONE: LazyLock<Object> = LazyLock::new(Object::new);
        self.lazy_metadata().map_or(&NONE, Lazy::get)
    }

    fn lazy_metadata(&self) -> Option<&Lazy<Object>> {
        self.details.as_ref()?.metadata.as_ref()
    }

    fn kind(&self) -> Kind {
        match self.content {
            Content::Text(_) => Kind::Text,
            Content::Data(_) => Kind::Data,
            Content::Raw(_) => Kind::Raw,
            Content::Url(_) => Kind::Url,
        }
    }

    /// An invocation's `msg_hash`: SHA-256 of the JCS form of `parts`.
    pub fn digest(parts: &[Self]) -> Result<Digest, Refusal> {
        json::digest_in_order(&parts)
    }

    /// The part as `carrier` spells it, for a request that is not built by [`Envelope`](crate::Envelope).
    pub fn spelled(&self, carrier: Carrier) -> impl Serialize {
        let tag = match carrier {
            Carrier::A2a10 | Carrier::A2a10Stream | Carrier::Mcp => None,
            Carrier::A2a03 | Carrier::A2a03Stream => Some("kind"),
            Carrier::TasksSend | Carrier::Bare => Some("type"),
        };
        Spelled { part: self, tag }
    }

    /// Reads a message's `parts`. A refusal counts them from 1.
    pub(crate) fn read_all(list: Raw<'_>) -> Result<Arc<[Self]>, Refusal> {
        // The slice is allocated once. Reading stops at the first item that cannot be a part.
        let items = list.array()?.items();
        let may_be_part =
            |item: &Raw<'_>| item.is_object() && item.source().len() >= r#"{"url":""}"#.len();
        let likely = items.clone().take_while(may_be_part).count();
        let count = items.clone().take(likely + 1).count();
        let mut parts: Arc<[Self]> = iter::repeat_n(Self::text(""), count).collect();
        for ((part, item), position) in Arc::make_mut(&mut parts).iter_mut().zip(items).zip(1..) {
            *part = Self::read(item)
                .map_err(|refusal| refusal.within(format_args!("item {position}")))?;
        }
        Ok(parts)
    }

    /// Reads a part in any carrier's spelling.
    ///
    /// A part that offers two contents, or whose unsigned tag points away from its content, is
    /// refused: the executor's SDK might pick the one that was not hashed.
    fn read(part: Raw<'_>) -> Result<Self, Refusal> {
        #[rustfmt::skip]
        let [text, data, raw, url, file, kind_tag, type_tag, metadata, filename, media, snake_media] =
            part.object()?.pick([
                "text", "data", "raw", "url", "file", "kind", "type", "metadata", "filename",
                "mediaType", "media_type",
            ]);
        let [bytes, uri, name, mime, snake_mime] =
            (file.object()?).pick(["bytes", "uri", "name", "mimeType", "mime_type"]);

        let mut contents = [
            (Kind::Text, text),
            (Kind::Data, data),
            (Kind::Raw, raw),
            (Kind::Url, url),
            (Kind::Raw, bytes),
            (Kind::Url, uri),
        ]
        .into_iter()
        .filter_map(|(kind, content)| Some((kind, content.get()?)));
        let (kind, content) = match (contents.next(), contents.next(), data.value) {
            (Some(only), None, _) => only,
            (None, _, Some(null)) => (Kind::Data, null),
            _ => {
                return Err(Refusal::malformed(
                    "a part needs exactly one of `text`, `data`, `raw`, `url` and `file`",
                    "Put each piece of content in a part of its own.",
                ));
            }
        };
        let string = || content.text().map_err(|fault| fault.within(kind.member()));
        let content = match kind {
            Kind::Text => Content::Text(string()?.into()),
            Kind::Raw => Content::Raw(string()?.into()),
            Kind::Url => Content::Url(string()?.into()),
            Kind::Data => {
                json::check_raw_integers(content)?;
                Content::Data(Lazy::new(content))
            }
        };
        for tag in [kind_tag, type_tag] {
            if (tag.optional(Raw::text)?).is_some_and(|named| named != kind.tag()) {
                return Err(Refusal::malformed(
                    format!("the part's `{}` does not match its content", tag.name),
                    format!("Set `{}` to \"{}\".", tag.name, kind.tag()),
                ));
            }
        }

        let metadata = metadata.optional(|metadata| {
            json::check_raw_integers(metadata)?;
            metadata.object()
        })?;
        let details = Details {
            filename: one_spelling(&[filename, name])?.into(),
            media_type: one_spelling(&[media, snake_media, mime, snake_mime])?.into(),
            metadata: (metadata.filter(|metadata| metadata.members().next().is_some()))
                .map(Lazy::new),
        };
        Ok(Self::new(content).with_details(|own| *own = details))
    }
}

/// The value of a member that SDKs know by several names, which must not disagree.
pub(crate) fn one_spelling(spellings: &[Member<'_>]) -> Result<String, Refusal> {
    let mut found = Cow::from("");
    for member in spellings {
        match member.optional(Raw::text)?.filter(|text| !text.is_empty()) {
            None => {}
            Some(value) if found.is_empty() || found == value => found = value,
            Some(_) => {
                return Err(Refusal::malformed(
                    format!(
                        "`{}` disagrees with another spelling of the same member",
                        member.name
                    ),
                    "Send only one of them.",
                ));
            }
        }
    }
    Ok(found.into())
}

impl Serialize for Part {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.spelled(Carrier::A2a10).serialize(serializer)
    }
}

/// A part, and the name of the member that tells its kind. A2A 1.0 has no such member.
struct Spelled<'a> {
    part: &'a Part,
    tag: Option<&'static str>,
}

/// The `file` of a part that has a tag.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct File<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    uri: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mime_type: Option<&'a str>,
}

/// With no tag, the members are in the order of JCS, which [`Part::digest`] relies on.
impl Serialize for Spelled<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (part, kind) = (self.part, self.part.kind());
        let in_file = self.tag.is_some() && matches!(kind, Kind::Raw | Kind::Url);
        let mut map = serializer.serialize_map(None)?;
        if kind == Kind::Data {
            map.serialize_entry(kind.member(), &part.content)?;
        }
        if in_file {
            let file = File {
                bytes: part.as_raw(),
                uri: part.as_url(),
                name: part.filename(),
                mime_type: part.media_type(),
            };
            map.serialize_entry("file", &file)?;
        } else {
            if let Some(filename) = part.filename() {
                map.serialize_entry("filename", filename)?;
            }
            if let Some(media_type) = part.media_type() {
                map.serialize_entry("mediaType", media_type)?;
            }
        }
        if let Some(metadata) = part.lazy_metadata() {
            map.serialize_entry("metadata", metadata)?;
        }
        if kind != Kind::Data && !in_file {
            map.serialize_entry(kind.member(), &part.content)?;
        }
        if let Some(tag) = self.tag {
            map.serialize_entry(tag, kind.tag())?;
        }
        map.end()
    }
}
