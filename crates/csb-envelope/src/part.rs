use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;
use serde::ser::SerializeMap;

use crate::json::{self, Members, Object, Value};
use crate::{Carrier, Digest, Refusal};

/// One piece of a message: text, data, bytes or a link.
///
/// A part holds exactly what a signature covers, and serialises in A2A 1.0 spelling whichever
/// carrier it came in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    kind: Kind,
    content: Value,
    filename: String,
    media_type: String,
    metadata: Object,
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
        Self::new(Kind::Text, text.into().into())
    }

    /// A part that holds structured data.
    pub fn data(data: impl Into<Value>) -> Self {
        Self::new(Kind::Data, data.into())
    }

    /// A part that holds a file's bytes.
    pub fn raw(bytes: &[u8]) -> Self {
        Self::new(Kind::Raw, STANDARD.encode(bytes).into())
    }

    /// A part that points to a file. A signature covers the address, not what is found there.
    pub fn url(url: impl Into<String>) -> Self {
        Self::new(Kind::Url, url.into().into())
    }

    fn new(kind: Kind, content: Value) -> Self {
        Self {
            kind,
            content,
            filename: String::new(),
            media_type: String::new(),
            metadata: Object::new(),
        }
    }

    /// Names the file.
    #[must_use]
    pub fn with_filename(mut self, filename: impl Into<String>) -> Self {
        self.filename = filename.into();
        self
    }

    /// Gives the media type, such as `text/plain`.
    #[must_use]
    pub fn with_media_type(mut self, media_type: impl Into<String>) -> Self {
        self.media_type = media_type.into();
        self
    }

    /// Attaches metadata, which is signed with the part.
    #[must_use]
    pub fn with_metadata(mut self, metadata: Object) -> Self {
        self.metadata = metadata;
        self
    }

    /// The text, if this is a text part.
    pub fn as_text(&self) -> Option<&str> {
        self.content_of(Kind::Text)?.as_str()
    }

    /// The data, if this is a data part.
    pub fn as_data(&self) -> Option<&Value> {
        self.content_of(Kind::Data)
    }

    /// The file's bytes in base64, as sent, if this is a raw part.
    pub fn as_raw(&self) -> Option<&str> {
        self.content_of(Kind::Raw)?.as_str()
    }

    /// The address, if this is a URL part.
    pub fn as_url(&self) -> Option<&str> {
        self.content_of(Kind::Url)?.as_str()
    }

    /// The file's name, if it has one.
    pub fn filename(&self) -> Option<&str> {
        Some(self.filename.as_str()).filter(|name| !name.is_empty())
    }

    /// The media type, if it has one.
    pub fn media_type(&self) -> Option<&str> {
        Some(self.media_type.as_str()).filter(|name| !name.is_empty())
    }

    /// The part's own metadata.
    pub fn metadata(&self) -> &Object {
        &self.metadata
    }

    /// An invocation's `msg_hash`: SHA-256 of the JCS form of `parts`.
    pub fn digest(parts: &[Self]) -> Result<Digest, Refusal> {
        // With only strings, and members in order, compact JSON is JCS and is quicker to write.
        let is_flat = |part: &Self| part.kind != Kind::Data && part.metadata.is_empty();
        let flat = parts.iter().all(is_flat).then(|| serde_json::to_vec(parts));
        match flat {
            Some(Ok(bytes)) => Ok(Digest::of(bytes)),
            _ => json::canonical(&parts).map(Digest::of),
        }
    }

    fn content_of(&self, kind: Kind) -> Option<&Value> {
        (self.kind == kind).then_some(&self.content)
    }

    /// Reads a part in any carrier's spelling.
    ///
    /// A part that offers two contents, or whose unsigned tag points away from its content, is
    /// refused: the executor's SDK might pick the one that was not hashed.
    pub(crate) fn from_json(value: &Value) -> Result<Self, Refusal> {
        let outer = json::object(value)?;
        let members = Members::of(outer);
        let no_file = Object::new();
        let file = members.optional("file", json::object)?.unwrap_or(&no_file);

        let mut contents = [
            (Kind::Text, outer.get("text")),
            (Kind::Data, outer.get("data")),
            (Kind::Raw, outer.get("raw")),
            (Kind::Url, outer.get("url")),
            (Kind::Raw, file.get("bytes")),
            (Kind::Url, file.get("uri")),
        ]
        .into_iter()
        .filter_map(|(kind, content)| Some((kind, content.filter(|value| !value.is_null())?)));
        let (kind, content) = match (contents.next(), contents.next(), outer.get("data")) {
            (Some(only), None, _) => only,
            (None, _, Some(null)) => (Kind::Data, null),
            _ => {
                return Err(Refusal::malformed(
                    "a part needs exactly one of `text`, `data`, `raw`, `url` and `file`",
                    "Put each piece of content in a part of its own.",
                ));
            }
        };
        if kind != Kind::Data {
            json::text(content).map_err(|refusal| refusal.within(kind.member()))?;
        }
        for tag in ["kind", "type"] {
            if members
                .optional(tag, json::text)?
                .is_some_and(|named| named != kind.tag())
            {
                return Err(Refusal::malformed(
                    format!("the part's `{tag}` does not match its content"),
                    format!("Set `{tag}` to \"{}\".", kind.tag()),
                ));
            }
        }

        let metadata = members.optional("metadata", |metadata| {
            json::check_integers(metadata)?;
            json::object(metadata)
        })?;
        json::check_integers(content)?;
        Ok(Self {
            kind,
            content: content.clone(),
            filename: one_spelling(&[(outer, "filename"), (file, "name")])?,
            media_type: one_spelling(&[
                (outer, "mediaType"),
                (outer, "media_type"),
                (file, "mimeType"),
                (file, "mime_type"),
            ])?,
            metadata: metadata.cloned().unwrap_or_default(),
        })
    }

    /// Writes the part as `carrier` spells it.
    pub(crate) fn to_json(&self, carrier: Carrier) -> Value {
        let tag = match carrier {
            Carrier::A2a10 | Carrier::A2a10Stream => None,
            Carrier::A2a03 | Carrier::A2a03Stream => Some("kind"),
            Carrier::TasksSend | Carrier::Bare => Some("type"),
        };
        let nested = tag.and(match self.kind {
            Kind::Raw => Some(["bytes", "name", "mimeType"]),
            Kind::Url => Some(["uri", "name", "mimeType"]),
            Kind::Text | Kind::Data => None,
        });
        let [content, filename, media_type] =
            nested.unwrap_or([self.kind.member(), "filename", "mediaType"]);

        let mut part = Object::from_iter([(content.into(), self.content.clone())]);
        part.extend(self.filename().map(|name| (filename.into(), name.into())));
        part.extend(
            self.media_type()
                .map(|name| (media_type.into(), name.into())),
        );
        if nested.is_some() {
            part = Object::from_iter([("file".into(), part.into())]);
        }
        part.extend(tag.map(|tag| (tag.into(), self.kind.tag().into())));
        if !self.metadata.is_empty() {
            part.insert("metadata".into(), self.metadata.clone().into());
        }
        part.into()
    }
}

/// The value of a member that SDKs know by several names, which must not disagree.
pub(crate) fn one_spelling(places: &[(&Object, &str)]) -> Result<String, Refusal> {
    let mut found = "";
    for (object, name) in places {
        match Members::of(object).optional(name, json::text)? {
            None | Some("") => {}
            Some(value) if found.is_empty() || found == value => found = value,
            Some(_) => {
                return Err(Refusal::malformed(
                    format!("`{name}` disagrees with another spelling of the same member"),
                    "Send only one of them.",
                ));
            }
        }
    }
    Ok(found.into())
}

impl Serialize for Part {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if let Some(filename) = self.filename() {
            map.serialize_entry("filename", filename)?;
        }
        if let Some(media_type) = self.media_type() {
            map.serialize_entry("mediaType", media_type)?;
        }
        if !self.metadata.is_empty() {
            map.serialize_entry("metadata", &self.metadata)?;
        }
        map.serialize_entry(self.kind.member(), &self.content)?;
        map.end()
    }
}
