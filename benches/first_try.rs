//! Measures how long a HIGH notice waits for its first try while other recipients hang.

use std::error::Error;
use std::sync::mpsc;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use csb_envelope::{Did, Language};
use csb_push::{
    Channel, ChannelTerms, Channels, Delivery, Dispatcher, Draft, Failure, MemoryStore, Receipt,
};

const HANGING: usize = 50;
const BACKLOG: usize = 200;
const SAMPLES: u64 = 100;

struct Hanging;

impl Channel for Hanging {
    fn terms(&self) -> ChannelTerms {
        ChannelTerms::real_time()
    }

    fn send(&self, _: &Delivery) -> Result<Receipt, Failure> {
        sleep(Duration::from_secs(3));
        Err(Failure::retryable("no reply in time"))
    }
}

struct Stopwatch(mpsc::Sender<Instant>);

impl Channel for Stopwatch {
    fn terms(&self) -> ChannelTerms {
        ChannelTerms::real_time()
    }

    fn send(&self, _: &Delivery) -> Result<Receipt, Failure> {
        let _ = self.0.send(Instant::now());
        Ok(Receipt::Acknowledged)
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let store = MemoryStore::default();
    let raise = |to: &Did, label: String| {
        store.raise(Draft::test(&label, SystemTime::now().into()).to(to, Language::English))
    };
    let (sender, tries) = mpsc::channel();
    let origin = "did:csb:home:origin:yilan".parse()?;
    let mut channels = Channels::new();
    channels.add("hanging", Hanging);
    channels.add("stopwatch", Stopwatch(sender));
    assert!(channels.route(&origin, "stopwatch"));
    for number in 0..HANGING {
        let agent = format!("did:csb:home:agent:{number}").parse()?;
        assert!(channels.route(&agent, "hanging"));
        for label in 0..BACKLOG {
            raise(&agent, label.to_string());
        }
    }

    let _dispatcher = Dispatcher::start(store.clone(), channels)?;
    let mut waits = Vec::new();
    for sample in 0..SAMPLES {
        // Notices land all over the dispatcher's tick, unannounced, as another process's would.
        sleep(Duration::from_millis(sample));
        let raised = Instant::now();
        raise(&origin, sample.to_string());
        waits.push(tries.recv()?.duration_since(raised));
    }
    waits.sort();
    if let (Some(median), Some(longest)) = (waits.get(waits.len() / 2), waits.last()) {
        println!("first try: median {median:.0?}, longest {longest:.0?}, of {SAMPLES}");
    }
    Ok(())
}
