#![doc = include_str!("../README.md")]

mod key;
mod recent;
mod single;
mod storage;
mod stored;
mod table;
mod tables;

pub use key::Key;
pub use single::Single;
pub use storage::{ByteRange, MemoryStorage, Storage, TableId};
pub use table::{Range, Row, Table};
pub use tables::{Part, Tables};
