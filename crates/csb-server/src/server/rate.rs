use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};

use csb_envelope::{Code, Refusal};
use csb_node::Node;

const DEFAULT_PER_SECOND: u32 = 200;

/// Counts each address's requests in the present second, so it holds one second's addresses.
pub(super) struct RateLimit {
    per_second: Option<NonZeroU32>,
    clock: Node,
    window: Mutex<(u64, HashMap<IpAddr, u32>)>,
}

impl RateLimit {
    pub(super) fn new(per_second: Option<NonZeroU32>, clock: Node) -> Self {
        Self {
            per_second,
            clock,
            window: Mutex::default(),
        }
    }

    pub(super) fn check(&self, peer: IpAddr) -> Result<(), Refusal> {
        let peer = peer.to_canonical();
        let limit = match self.per_second {
            Some(limit) => limit.get(),
            None if peer.is_loopback() => return Ok(()),
            None => DEFAULT_PER_SECOND,
        };
        // One IPv6 host can use any address of its /64.
        let peer = match peer {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let mut window = self.window.lock().unwrap_or_else(PoisonError::into_inner);
        let second = self.clock.now().as_secs();
        if window.0 != second {
            *window = (second, HashMap::new());
        }
        let count = window.1.entry(peer).or_default();
        *count = count.saturating_add(1);
        if *count <= limit {
            return Ok(());
        }
        Err(Refusal::new(
            Code::RateLimit,
            format!("this address has sent over {limit} requests in a second"),
            "Wait a second, and sign again.",
        ))
    }
}
