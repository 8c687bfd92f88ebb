//! A home that an earlier release wrote holds trust for which no reminder was set.

use csb::push::Kind;

use super::{DAY, NOW, opened};

#[test]
fn each_reminds_its_origin_of_the_trust_that_it_holds() {
    for (_, world, _home) in opened() {
        world.clock.set(NOW + DAY * 29);
        let notices = world.executor.poll_notices(world.origin().did()).unwrap();
        let reminders = notices.iter().map(|held| held.notice());
        let texts: String = reminders
            .filter(|notice| notice.kind() == Kind::TrustReminder)
            .map(|notice| notice.text())
            .collect();
        for domain in ["did:csb:early", "did:csb:late"] {
            let renewal = format!("csb domain declare {domain} --for 30d");
            assert_eq!(texts.matches(&renewal).count(), 1, "{texts}");
        }
    }
}
