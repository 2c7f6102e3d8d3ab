//! Loans beside iceoryx2's publish and subscribe, polled without a pause. Every byte is touched.
//!
//!     nearwire run -n 2 -- loans

use iceoryx2::prelude::*;
use nearwire_benches::{Arena, agree_over, consume, ping_pong, produce};

const SIZES: [usize; 4] = [8, 256, 4 << 10, 64 << 10];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let world = nearwire::init()?;
    assert_eq!(world.size(), 2, "start this with `nearwire run -n 2 --`");
    let (leads, channel) = (world.rank() == 0, world.channel(1 - world.rank())?);
    let mut job = std::process::id();
    world.broadcast(0, &mut job)?;

    set_log_level(LogLevel::Error);
    let node = NodeBuilder::new().create::<ipc::Service>()?;
    let service_of = |rank: usize| -> Result<_, Box<dyn std::error::Error>> {
        let name = ServiceName::new(&format!("loans-{job}-{rank}"))?;
        let builder = node.service_builder(&name).publish_subscribe::<[u8]>();
        Ok(builder.max_publishers(1).max_subscribers(1).history_size(0).open_or_create()?)
    };
    let ours = service_of(world.rank())?;
    world.barrier()?;
    let subscriber = service_of(channel.peer())?.subscriber_builder().create()?;
    world.barrier()?;
    let publisher = ours.publisher_builder().initial_max_slice_len(64 << 10).create()?;
    world.barrier()?;

    let mut arena = Arena::new(leads, agree_over(&channel, leads), ["nearwire", "iceoryx2"]);
    for len in SIZES {
        let lend = |(): &mut ()| {
            let mut loan = channel.loan(len).unwrap();
            produce(&mut loan);
            loan.send(0).unwrap();
        };
        let view = |(): &mut ()| consume(&channel.recv(0).unwrap());
        let publish = |(): &mut ()| {
            // SAFETY: shared memory starts as zeroes, and any byte is a `u8`.
            let mut sample = unsafe { publisher.loan_slice_uninit(len).unwrap().assume_init() };
            produce(sample.payload_mut());
            sample.send().unwrap();
        };
        let subscribe = |(): &mut ()| loop {
            if let Some(sample) = subscriber.receive().unwrap() {
                break consume(sample.payload());
            }
        };
        arena.duel(
            &format!("{len} B latency, loan"),
            2,
            || ping_pong(leads, &mut (), lend, view),
            || ping_pong(leads, &mut (), publish, subscribe),
        );
    }
    Ok(())
}
