//! Lengths that do not fit 32 bits.

use crate::harness::*;

#[test]
fn a_message_over_4_gib_has_its_exact_length_and_content() {
    const LEN: usize = (4 << 30) + 4099;
    // Marks are sparse, so that a private buffer to send from takes almost no memory.
    let marks = || (0..LEN).step_by(1_000_003).chain([LEN - 1]).zip((1..=255).cycle());
    for carrier in [Carrier::Shm, Carrier::Tcp, Carrier::Simulated] {
        job(2).over(carrier).run(|world| {
            let (is_sender, other) = pair(&world);
            let mut private = vec![0u8; LEN + 1];
            if is_sender {
                marks().for_each(|(at, mark)| private[at] = mark);
                other.send(0, &private[..LEN])?;
                if carrier != Carrier::Shm {
                    return Ok(());
                }
                world.scope(|scope| scope.isend(&other, 0, &private[..LEN]).map(drop))?;
                let mut shared = other.loan(LEN)?;
                marks().for_each(|(at, mark)| shared[at] = mark);
                other.send(0, &shared)?;
                return shared.send(0);
            }
            for _ in 0..if carrier == Carrier::Shm { 4 } else { 1 } {
                assert_eq!(other.recv_into(0, &mut private)?.bytes, LEN);
                marks().for_each(|(at, mark)| assert_eq!(std::mem::take(&mut private[at]), mark));
                assert!(private.chunks(4096).all(|page| page == &[0; 4096][..page.len()]));
            }
            Ok(())
        });
    }
}
