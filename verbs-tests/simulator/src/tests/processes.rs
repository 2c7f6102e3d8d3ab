//! Peers in other processes.

use std::io::{Read, Write};
use std::process::Stdio;
use std::time::Duration;

use bytemuck::Zeroable;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::endpoint::{Card, Endpoint, MEMORY};
use super::{ROLE, isolated, rerun};
use crate::ffi::*;

fn read_card(mut pipe: impl Read) -> Card {
    let mut card = Card::zeroed();
    pipe.read_exact(bytemuck::bytes_of_mut(&mut card)).unwrap();
    card
}

/// Sends back its memory when asked. Its card goes to stderr, which the test runner leaves alone.
fn serve(mut peer: Endpoint) {
    peer.connect(read_card(std::io::stdin()));
    peer.receive(0);
    std::io::stderr().write_all(bytemuck::bytes_of(&peer.card)).unwrap();
    peer.wait();
    peer.send(MEMORY, 0);
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn a_stopped_peer_delays_and_a_dead_one_fails() {
    isolated("", &[], || {
        let mut own = Endpoint::new(0, 1);
        if std::env::var(ROLE).unwrap() == "peer" {
            return serve(own);
        }
        let mut child = rerun("peer").stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.as_ref().unwrap().write_all(bytemuck::bytes_of(&own.card)).unwrap();
        let peer = read_card(child.stderr.as_mut().unwrap());
        own.connect(peer);
        fastrand::fill(&mut own.memory);
        for _ in 0..256 {
            assert_eq!(own.write(MEMORY, peer), IBV_WC_SUCCESS);
        }
        let written = own.memory.clone();
        own.memory.fill(0);

        let pid = Pid::from_child(&child);
        kill_process(pid, Signal::STOP).unwrap();
        waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
        own.receive(MEMORY);
        own.send(0, IBV_SEND_SIGNALED);
        let early = own.poll_for(Duration::from_millis(300));
        kill_process(pid, Signal::CONT).unwrap();
        assert!(early.is_none());
        assert_eq!([own.wait().status, own.wait().status], [IBV_WC_SUCCESS; 2]);
        assert!(own.memory == written);

        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(own.write(0, peer), IBV_WC_RETRY_EXC_ERR);
    });
}
