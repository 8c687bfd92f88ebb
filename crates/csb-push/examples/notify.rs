//! Tells an Origin of an expiring grant and of a conflict, in Chinese, over a host's own channel.
//!
//! The outbox reads no clock, so the example moves time by hand. A service would give a
//! `MemoryStore` and the same channels to `Dispatcher::start`, which does what `send_due` does here.

use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use csb_push::envelope::{DelegationRef, Did, Instruction, InstructionId, Level, Names, Timestamp};
use csb_push::{
    Channel, ChannelTerms, Channels, Command, Config, Conflict, Delivery, Draft, Event, Failure,
    Naming, Outbox, Privacy, Receipt, Side,
};

const HOUR: Duration = Duration::from_secs(3600);

const CONFIG: &str = r#"
language = "zh"

[channels.pager]
type = "custom"

[[recipients]]
did = "did:csb:home:origin:yilan"
channels = ["pager"]
"#;

/// A pager. It shows a message, and cannot tell whether anyone has read it.
struct Pager {
    screen: mpsc::Sender<String>,
    is_down: Arc<AtomicBool>,
}

impl Channel for Pager {
    fn terms(&self) -> ChannelTerms {
        ChannelTerms::real_time()
    }

    fn send(&self, delivery: &Delivery) -> Result<Receipt, Failure> {
        if self.is_down.load(Ordering::Relaxed) {
            return Err(Failure::retryable("没有信号"));
        }
        for message in delivery.messages() {
            let shown = self.screen.send(message);
            shown.map_err(|_| Failure::permanent("屏幕已关闭"))?;
        }
        Ok(Receipt::Relayed)
    }
}

/// Tries each delivery that is due, and tells the outbox how it went.
fn send_due(outbox: &mut Outbox, channels: &Channels, now: Timestamp) {
    for delivery in outbox.claim(channels.routes(), now) {
        outbox.report(&delivery, &channels.send(&delivery), now);
    }
}

/// One side of the conflict, with the command by which the Origin chooses it.
fn side(sender: &Did, action: &str) -> Result<Side, Box<dyn Error>> {
    let id = InstructionId::new(sender, "1");
    let instruction = Instruction::new("deploy/web", action)?;
    let side = Side::new(id, sender, Level::Execute, &instruction, Privacy::Public);
    Ok(side.with_command(Command::new(["deployctl", "choose", &id.to_string()])))
}

fn main() -> Result<(), Box<dyn Error>> {
    let origin: Did = "did:csb:home:origin:yilan".parse()?;
    let ruolan: Did = "did:csb:home:agent:ruolan".parse()?;
    let axuan: Did = "did:csb:home:agent:axuan".parse()?;

    // The settings say who is reached by which channel. The host supplies the pager.
    let config: Config = CONFIG.parse()?;
    let (screen, shown) = mpsc::channel();
    let is_down = Arc::new(AtomicBool::new(false));
    let pager = Pager {
        screen,
        is_down: is_down.clone(),
    };
    let mut own = Channels::new();
    own.add("pager", pager);
    let channels = config.channels_with(own, |name| std::env::var(name).ok())?;

    let names = Names::from_iter([("一澜", &origin), ("若兰", &ruolan), ("阿轩", &axuan)]);
    let mut outbox = Outbox::new(config.policy().clone());
    outbox.set_naming(Naming::new(origin.domain(), names));

    // A grant of 24 hours is reminded of when a quarter of it is left.
    let mut now = Timestamp::from_secs(1_800_000_000);
    let grant = DelegationRef::new(origin.clone(), "del_web_7");
    let reminder = Draft::expiry_reminder(&grant, now, now + 24 * HOUR, config.policy())
        .ok_or("the grant is too short for a reminder")?;
    outbox.tell(&reminder, [&origin, &ruolan], &config, now);
    send_due(&mut outbox, &channels, now);
    assert!(shown.try_recv().is_err());

    now = now + 18 * HOUR;
    send_due(&mut outbox, &channels, now);
    let message = shown.try_recv()?;
    println!("{message}\n");
    assert!(message.contains("委托 del_web_7 将于 6h 后过期"));

    // The holder has no channel, so she polls and acknowledges.
    let hers = outbox.poll(&ruolan).next().ok_or("nothing is held")?;
    assert!(outbox.ack(hers.notice().id(), &ruolan));

    // A conflict is urgent, but the pager is down.
    let sides = [side(&ruolan, "继续")?, side(&axuan, "停止")?];
    let conflict = Conflict::new("conflict_1", sides).with_decision_chain(["双方等级相同"]);
    is_down.store(true, Ordering::Relaxed);
    outbox.tell(&Draft::conflict(&conflict), [&origin], &config, now);
    send_due(&mut outbox, &channels, now);
    let held = outbox.poll(&origin).next().ok_or("nothing is held")?;
    let retry_at = outbox.next_claim(channels.routes()).ok_or("no retry")?;
    let (error, wait) = (held.last_error().unwrap_or_default(), retry_at.since(now));
    println!("The first try failed ({error}). The next is in {wait:?}.\n");
    assert_eq!(error, "pager: 没有信号");

    is_down.store(false, Ordering::Relaxed);
    send_due(&mut outbox, &channels, retry_at);
    let message = shown.try_recv()?;
    println!("{message}\n");
    assert!(message.contains("委托冲突：若兰（继续）vs 阿轩（停止），需 Origin 裁决"));

    // An urgent notice stays until its recipient acknowledges it.
    assert_eq!(outbox.undelivered().count(), 1);
    assert!(outbox.ack(held.notice().id(), &origin));
    assert_eq!(outbox.undelivered().count(), 0);

    // Each notice ends in one event, for the host's records.
    while let Some(event) = outbox.poll_event() {
        if let Event::Delivered { notice, .. } = event {
            println!("{} reached {}", notice.kind(), notice.recipient());
        }
    }
    Ok(())
}
