//! The binary form of rows, which pages and the journal share.

use std::ops::Range;

/// Names one version of one page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Link {
    pub(crate) id: u64,
    /// The random mark of the commit that wrote the page.
    pub(crate) version: u64,
}

/// What stands at a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cell<'a> {
    /// In the journal: the row is gone.
    Removed,
    /// In a branch: a child. In a leaf: the page that holds a large value.
    Link(Link),
    Value(&'a [u8]),
}

impl<'a> From<Option<&'a [u8]>> for Cell<'a> {
    fn from(value: Option<&'a [u8]>) -> Self {
        value.map_or(Self::Removed, Self::Value)
    }
}

/// Keys and their cells in order of key, laid end to end in one buffer.
#[derive(Default)]
pub(crate) struct Entries {
    bytes: Vec<u8>,
    /// Where each entry begins in `bytes`.
    starts: Vec<usize>,
}

impl Entries {
    /// No entries, with room for those of `other` and a few more.
    pub(crate) fn with_room_for(other: &Self) -> Self {
        Self {
            bytes: Vec::with_capacity(other.bytes.len() + 256),
            starts: Vec::with_capacity(other.len() + 8),
        }
    }

    /// Reads what [`bytes_of`](Self::bytes_of) gave.
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let (mut reader, mut starts) = (Reader(bytes), Vec::new());
        while !reader.0.is_empty() {
            starts.push(bytes.len() - reader.0.len());
            reader.entry()?;
        }
        let bytes = bytes.into();
        Some(Self { bytes, starts })
    }

    pub(crate) fn len(&self) -> usize {
        self.starts.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The stored form of the entries in `range`.
    pub(crate) fn bytes_of(&self, range: Range<usize>) -> &[u8] {
        let start = |index| self.starts.get(index).copied().unwrap_or(self.bytes.len());
        let bytes = self.bytes.get(start(range.start)..start(range.end));
        bytes.unwrap_or_default()
    }

    /// How much memory the entries take.
    pub(crate) fn footprint(&self) -> usize {
        self.bytes.capacity() + self.starts.capacity() * size_of::<usize>()
    }

    pub(crate) fn get(&self, index: usize) -> Option<(&[u8], Cell<'_>)> {
        Reader(self.bytes.get(*self.starts.get(index)?..)?).entry()
    }

    /// The key at `index`, which is empty past the end.
    pub(crate) fn key(&self, index: usize) -> &[u8] {
        self.starts.get(index).map_or(&[], |at| self.key_at(*at))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], Cell<'_>)> {
        (0..self.len()).filter_map(|index| self.get(index))
    }

    /// How many of the first keys pass `test`, which no later key may pass.
    pub(crate) fn count_while(&self, test: impl Fn(&[u8]) -> bool) -> usize {
        self.starts.partition_point(|at| test(self.key_at(*at)))
    }

    /// Adds an entry, whose key must come after all the others.
    pub(crate) fn push(&mut self, key: &[u8], cell: Cell<'_>) {
        self.starts.push(self.bytes.len());
        let mut writer = Writer(&mut self.bytes);
        writer.bytes(key);
        match cell {
            Cell::Removed => writer.number(0),
            Cell::Link(link) => {
                writer.number(1);
                writer.link(link);
            }
            Cell::Value(value) => {
                writer.number(value.len() as u64 + 2);
                writer.0.extend_from_slice(value);
            }
        }
    }

    /// Adds the entries that `other` has in `range`, whose keys must come after all the others.
    pub(crate) fn extend(&mut self, other: &Self, range: Range<usize>) {
        let starts = other.starts.get(range.clone()).unwrap_or_default();
        let (from, to) = (starts.first().copied().unwrap_or(0), self.bytes.len());
        self.starts.extend(starts.iter().map(|at| at - from + to));
        self.bytes.extend_from_slice(other.bytes_of(range));
    }

    /// Drops every entry but the first `len`.
    pub(crate) fn truncate(&mut self, len: usize) {
        self.bytes.truncate(self.bytes_of(0..len).len());
        self.starts.truncate(len);
    }

    fn key_at(&self, start: usize) -> &[u8] {
        let key = match self.bytes.get(start..).unwrap_or_default() {
            // Every search comes through here, and the length of most keys is one byte.
            [length @ ..0x80, rest @ ..] => rest.get(..usize::from(*length)),
            bytes => Reader(bytes).bytes(),
        };
        key.unwrap_or_default()
    }
}

/// Appends values to a buffer.
pub(crate) struct Writer<'a>(pub(crate) &'a mut Vec<u8>);

impl Writer<'_> {
    /// Writes LEB128: seven bits to a byte, the lowest first.
    pub(crate) fn number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.0.push((number & 0x7f) as u8 | 0x80);
            number >>= 7;
        }
        self.0.push((number & 0x7f) as u8);
    }

    pub(crate) fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.0.extend_from_slice(bytes);
    }

    pub(crate) fn link(&mut self, link: Link) {
        self.number(link.id);
        self.0.extend(link.version.to_be_bytes());
    }

    pub(crate) fn option<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        self.number(value.is_some().into());
        if let Some(value) = value {
            write(self, value);
        }
    }
}

/// Takes what a [`Writer`] wrote from the front of a buffer.
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn number(&mut self) -> Option<u64> {
        let (mut number, mut shift) = (0, 0);
        loop {
            let byte = *self.0.split_off_first()?;
            number |= u64::from(byte & 0x7f).checked_shl(shift)?;
            if byte < 0x80 {
                return Some(number);
            }
            shift += 7;
        }
    }

    pub(crate) fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.number()?;
        self.take(len)
    }

    pub(crate) fn link(&mut self) -> Option<Link> {
        let id = self.number()?;
        let version = u64::from_be_bytes(self.take(8)?.try_into().ok()?);
        Some(Link { id, version })
    }

    pub(crate) fn option<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<Option<T>> {
        match self.number()? {
            0 => Some(None),
            _ => read(self).map(Some),
        }
    }

    fn entry(&mut self) -> Option<(&'a [u8], Cell<'a>)> {
        let key = self.bytes()?;
        let cell = match self.number()? {
            0 => Cell::Removed,
            1 => Cell::Link(self.link()?),
            tag => Cell::Value(self.take(tag - 2)?),
        };
        Some((key, cell))
    }

    fn take(&mut self, len: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(len).ok()?)
    }
}
