//! Sets of records, one block at a time.

/// Records to a block. A record's block is its position divided by this.
pub(crate) const BLOCK: u64 = 4096;

const WORDS: usize = 64;

/// Which records of one block are in a set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Bits([u64; WORDS]);

impl Bits {
    pub(crate) const NONE: Self = Self([0; WORDS]);
    pub(crate) const ALL: Self = Self([u64::MAX; WORDS]);

    /// Reads [`to_bytes`](Self::to_bytes).
    pub(crate) fn from_bytes(bytes: &[u8]) -> Self {
        let mut bits = Self::NONE;
        if bytes.len() == WORDS * 8 {
            for (word, bytes) in bits.0.iter_mut().zip(bytes.as_chunks().0) {
                *word = u64::from_le_bytes(*bytes);
            }
        } else {
            for offset in bytes.as_chunks().0 {
                bits.insert(u16::from_le_bytes(*offset).into());
            }
        }
        bits
    }

    /// 512 bytes of bits, or two bytes for each member where that is shorter.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        if self.len() * 2 >= BLOCK / 8 {
            return self.0.iter().flat_map(|word| word.to_le_bytes()).collect();
        }
        self.positions(0)
            .flat_map(|offset| offset.to_le_bytes().into_iter().take(2))
            .collect()
    }

    pub(crate) fn insert(&mut self, position: u64) {
        if let Some(word) = self.0.get_mut(Self::word(position)) {
            *word |= 1 << (position % 64);
        }
    }

    pub(crate) fn contains(&self, position: u64) -> bool {
        self.0
            .get(Self::word(position))
            .is_some_and(|word| word >> (position % 64) & 1 == 1)
    }

    fn word(position: u64) -> usize {
        usize::try_from(position % BLOCK / 64).unwrap_or(WORDS)
    }

    pub(crate) fn len(&self) -> u64 {
        self.0.iter().map(|word| u64::from(word.count_ones())).sum()
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::NONE
    }

    pub(crate) fn and(self, other: &Self) -> Self {
        self.combine(other, |own, other| own & other)
    }

    pub(crate) fn or(self, other: &Self) -> Self {
        self.combine(other, |own, other| own | other)
    }

    pub(crate) fn without(self, other: &Self) -> Self {
        self.combine(other, |own, other| own & !other)
    }

    fn combine(mut self, other: &Self, rule: impl Fn(u64, u64) -> u64) -> Self {
        for (own, other) in self.0.iter_mut().zip(&other.0) {
            *own = rule(*own, *other);
        }
        self
    }

    /// The members' positions in ascending order, if this is a set in `block`.
    pub(crate) fn positions(&self, block: u64) -> impl Iterator<Item = u64> {
        self.0.iter().zip(0..).flat_map(move |(&word, index)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            let start = block.wrapping_mul(BLOCK) + index * 64;
            rests
                .take_while(|rest| *rest != 0)
                .map(move |rest| start + u64::from(rest.trailing_zeros()))
        })
    }
}

impl FromIterator<u64> for Bits {
    fn from_iter<I: IntoIterator<Item = u64>>(positions: I) -> Self {
        let mut bits = Self::NONE;
        positions
            .into_iter()
            .for_each(|position| bits.insert(position));
        bits
    }
}
