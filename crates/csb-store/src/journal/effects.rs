//! What a row of the journal holds under its seal.

use csb_table::TableId;

use crate::entries::{Entries, Link, Reader, Writer};
use crate::span::Span;

/// The first byte of a commit. A commit of format 1 or 2 is JSON, and begins with `[`.
const TAG: u8 = 3;

/// What a commit weighs beside its changes.
pub(crate) const COMMIT_BYTES: u64 = 256;

/// One commit's changes to the working state.
pub(crate) struct Effects {
    /// The commit's [mark](super::Cursor::mark), which is also the version of its pages.
    pub(crate) mark: u64,
    /// The mark of the commit before, so that no row of another history can stand in for that one.
    pub(super) previous_mark: u64,
    pub(crate) layout: Layout,
    /// The key from which the commit went on with the sweep, if it did.
    pub(crate) flushed_from: Option<Vec<u8>>,
    pub(crate) changes: Changes,
}

/// What a commit wrote.
pub(crate) enum Changes {
    /// The last change of each key.
    Rows(Entries),
    /// The rows went straight to the tree. These are their tables.
    Direct(Vec<TableId>),
}

/// Where the working state is after a commit. The steps are in order: `oldest`, `kept`, `flushed`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(crate) root: Option<Link>,
    /// The highest id that any page has had.
    pub(crate) last_page: u64,
    /// The first step that the journal has.
    pub(crate) oldest: u64,
    /// The first step that is kept for replicas that lag. Earlier ones are being deleted.
    pub(crate) kept: u64,
    /// The tree holds every change up to this step. The later steps are the journal's tail.
    pub(crate) flushed: u64,
    /// The weight of the tail.
    pub(crate) tail_bytes: u64,
    pub(crate) sweep: Option<Sweep>,
}

/// A pass over the changes of the tail, which moves them into the tree in order of key.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Sweep {
    began: u64,
    /// The weight of the steps after `began`.
    pub(crate) bytes: u64,
    /// The first key that the sweep has not passed.
    pub(crate) next: Vec<u8>,
}

/// Shows no key, since keys can be private.
impl std::fmt::Debug for Sweep {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Sweep(since step {})", self.began)
    }
}

impl Sweep {
    pub(crate) fn beginning_at(step: u64) -> Self {
        Self {
            began: step,
            bytes: 0,
            next: Vec::new(),
        }
    }
}

impl Layout {
    pub(crate) fn add_to_tail(&mut self, bytes: u64) {
        self.tail_bytes += bytes;
        if let Some(sweep) = &mut self.sweep {
            sweep.bytes += bytes;
        }
    }

    /// Notes that `sweep` has passed the last key.
    pub(crate) fn end(&mut self, sweep: &Sweep) {
        self.kept = self.kept.max(self.flushed);
        (self.flushed, self.tail_bytes) = (sweep.began, sweep.bytes);
    }

    fn write(&self, writer: &mut Writer<'_>) {
        writer.option(self.root, Writer::link);
        writer.number(self.last_page);
        writer.number(self.oldest);
        writer.number(self.kept);
        writer.number(self.flushed);
        writer.number(self.tail_bytes);
        writer.option(self.sweep.as_ref(), |writer, sweep| {
            writer.number(sweep.began);
            writer.number(sweep.bytes);
            writer.bytes(&sweep.next);
        });
    }

    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            root: reader.option(Reader::link)?,
            last_page: reader.number()?,
            oldest: reader.number()?,
            kept: reader.number()?,
            flushed: reader.number()?,
            tail_bytes: reader.number()?,
            sweep: reader.option(|reader| {
                Some(Sweep {
                    began: reader.number()?,
                    bytes: reader.number()?,
                    next: reader.bytes()?.into(),
                })
            })?,
        })
    }
}

impl Effects {
    /// The keys whose changes the commit moved into the tree.
    pub(crate) fn flushed_span(&self) -> Option<Span<'_>> {
        let to = self.layout.sweep.as_ref().map(|it| it.next.as_slice());
        Some(Span::new(self.flushed_from.as_ref()?, to))
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![TAG];
        let mut writer = Writer(&mut bytes);
        writer.number(self.previous_mark);
        self.layout.write(&mut writer);
        writer.option(self.flushed_from.as_deref(), Writer::bytes);
        let (kind, changes) = match &self.changes {
            Changes::Rows(rows) => (0, rows.as_bytes()),
            Changes::Direct(tables) => (1, tables.as_flattened()),
        };
        writer.number(kind);
        writer.bytes(changes);
        bytes
    }

    pub(super) fn parse(mark: u64, bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes.strip_prefix(&[TAG])?);
        Some(Self {
            mark,
            previous_mark: reader.number()?,
            layout: Layout::read(&mut reader)?,
            flushed_from: reader.option(|reader| reader.bytes().map(Into::into))?,
            changes: match reader.number()? {
                0 => Changes::Rows(Entries::parse(reader.bytes()?)?),
                _ => Changes::Direct(reader.bytes()?.as_chunks().0.into()),
            },
        })
    }
}
