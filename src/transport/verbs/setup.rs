//! Agrees on a path with the peer, connects a queue pair on it, and proves that by a round trip.
//!
//! The two ends swap their paths, and derive the same list of candidates. Then they go through
//! *rounds*, each with a new queue pair: both say `Pair`, both answer `Ready`, and each probes. An
//! end whose probe fails starts the next candidate's round; one that must take a buffer back from
//! the adapter starts another round on the same path. The higher round always wins.

use serde::{Deserialize, Serialize};

use super::paths::{Path, candidates};
use super::{Fabric, PairId, Stream};
use crate::sys::random;
use crate::sys::verbs::Work;
use crate::sys::verbs::ffi::*;

/// The candidate's index in the top byte, and below it a count of restarts.
pub type Round = u32;
const CANDIDATE_SHIFT: u32 = 24;
const SEQUENCE_MASK: u32 = (1 << 24) - 1;
/// The code for 0.64 ms, after which a peer that found no receive slot tries again.
const NOT_READY_DELAY: u8 = 12;

/// What the two ends tell each other, over the session's control connection.
#[derive(Serialize, Deserialize)]
pub enum Setup {
    Paths(Vec<Path>),
    Pair { round: Round, number: u32, sequence: u32 },
    Ready(Round),
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Stage {
    #[default]
    Unused,
    /// Waiting for the peer's paths.
    Asking,
    /// Waiting for the peer's queue pair. Ours starts at this sequence number.
    Made(u32),
    /// Waiting for the peer to be ready.
    Connected,
    Probing,
    Open,
}

/// Why a stream cannot go on.
pub struct Trouble {
    pub reason: String,
    /// Whether it had been working.
    pub is_fail_over: bool,
}

impl Stream {
    /// Starts to connect, unless that has begun.
    pub fn begin(&mut self, fabric: &Fabric) {
        if self.stage == Stage::Unused {
            self.stage = Stage::Asking;
            self.to_say.push(Setup::Paths(fabric.paths.clone()));
        }
    }

    pub fn hear(&mut self, fabric: &mut Fabric, message: Setup) {
        self.begin(fabric);
        match message {
            _ if self.trouble.is_some() => {}
            Setup::Paths(theirs) if self.stage == Stage::Asking => {
                self.candidates = match self.is_leader {
                    true => candidates(&fabric.paths, &theirs),
                    false => {
                        let pairs = candidates(&theirs, &fabric.paths).into_iter();
                        pairs.map(|[theirs, ours]| [ours, theirs]).collect()
                    }
                };
                let theirs = theirs.first().map(Path::to_string).unwrap_or_default();
                self.last_failure = format!(
                    "{} is on another kind of network than its {theirs}; see `nearwire doctor`",
                    fabric.paths[0]
                );
                self.enter(fabric, 0);
            }
            Setup::Pair { round, number, sequence } => {
                if round > self.round {
                    self.enter(fabric, round);
                }
                if let (Stage::Made(own), true) = (self.stage, round == self.round) {
                    match self.connect(fabric, own, number, sequence) {
                        Ok(()) => self.to_say.push(Setup::Ready(round)),
                        Err(reason) => self.fail(fabric, &reason),
                    }
                }
            }
            Setup::Ready(round) if round == self.round && self.stage == Stage::Connected => {
                self.stage = Stage::Probing;
            }
            Setup::Paths(_) | Setup::Ready(_) => {}
        }
    }

    /// Ours and theirs.
    pub(super) fn paths(&self) -> Option<&[Path; 2]> {
        self.candidates.get((self.round >> CANDIDATE_SHIFT) as usize)
    }

    /// Lets go of the queue pair, which the fabric's next poll destroys.
    pub fn retire(&mut self, fabric: &mut Fabric) {
        let has_started = self.stage != Stage::Asking;
        self.counters = self.counters(fabric);
        self.pair.take().inspect(|&pair| fabric.adapter(pair).retire(pair.number, has_started));
        self.stage = Stage::Asking;
        self.rewind();
    }

    pub(super) fn enter(&mut self, fabric: &mut Fabric, round: Round) {
        self.retire(fabric);
        self.round = round;
        let Some([Path { device, port, .. }, _]) = self.paths().cloned() else {
            let reason = std::mem::take(&mut self.last_failure);
            self.trouble = Some(Trouble { reason, is_fail_over: self.has_opened });
            return;
        };
        let made = fabric.start(device).and_then(|adapter| {
            let number = adapter.add_pair(self.peer)?;
            self.pair = Some(PairId { device, number });
            let start = ibv_qp_attr {
                qp_state: IBV_QPS_INIT,
                port_num: port,
                qp_access_flags: IBV_ACCESS_REMOTE_WRITE,
                ..Default::default()
            };
            let mask = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
            adapter
                .pair(number)
                .queue_pair
                .modify(start, mask)
                .map_err(|error| error.to_string())?;
            Ok((number, random::<u32>().map_err(|error| error.to_string())? & SEQUENCE_MASK))
        });
        match made {
            Ok((number, sequence)) => {
                self.stage = Stage::Made(sequence);
                self.to_say.push(Setup::Pair { round, number, sequence });
            }
            Err(reason) => self.fail(fabric, &reason),
        }
    }

    fn connect(
        &mut self,
        fabric: &mut Fabric,
        own: u32,
        number: u32,
        sequence: u32,
    ) -> Result<(), String> {
        let (Some([ours, theirs]), Some(pair)) = (self.paths(), self.pair) else { return Ok(()) };
        let config = &fabric.config;
        let route = ibv_global_route {
            dgid: ibv_gid { raw: theirs.gid.octets() },
            flow_label: 0,
            sgid_index: ours.gid_index,
            hop_limit: 64,
            traffic_class: config.traffic_class,
        };
        let ah_attr = ibv_ah_attr {
            grh: route,
            dlid: theirs.lid,
            sl: config.service_level,
            is_global: (ours.needs_gid || theirs.needs_gid).into(),
            port_num: ours.port,
            ..Default::default()
        };
        // Nothing reads remotely, so both read depths stay zero.
        let receiving = ibv_qp_attr {
            qp_state: IBV_QPS_RTR,
            ah_attr,
            path_mtu: ours.mtu.min(theirs.mtu),
            dest_qp_num: number & SEQUENCE_MASK,
            rq_psn: sequence & SEQUENCE_MASK,
            min_rnr_timer: NOT_READY_DELAY,
            ..Default::default()
        };
        let sending = ibv_qp_attr {
            qp_state: IBV_QPS_RTS,
            sq_psn: own,
            timeout: config.timeout_code,
            retry_cnt: config.retries,
            rnr_retry: config.not_ready_retries,
            ..Default::default()
        };
        let to_receive = IBV_QP_AV
            | IBV_QP_PATH_MTU
            | IBV_QP_DEST_QPN
            | IBV_QP_RQ_PSN
            | IBV_QP_MAX_DEST_RD_ATOMIC
            | IBV_QP_MIN_RNR_TIMER;
        let to_send = IBV_QP_SQ_PSN
            | IBV_QP_TIMEOUT
            | IBV_QP_RETRY_CNT
            | IBV_QP_RNR_RETRY
            | IBV_QP_MAX_QP_RD_ATOMIC;
        let queue_pair = &fabric.adapter(pair).pair(pair.number).queue_pair;
        let moved = queue_pair.modify(receiving, to_receive);
        moved
            .and_then(|()| queue_pair.modify(sending, to_send))
            .map_err(|error| error.to_string())?;
        self.stage = Stage::Connected;
        Ok(())
    }

    /// Moves on from a probe, or from a queue pair that has failed.
    #[inline]
    pub(super) fn check(&mut self, fabric: &mut Fabric) {
        let Some(id) = self.pair else { return };
        let adapter = fabric.adapter(id);
        if self.stage == Stage::Probing {
            if adapter.pair(id.number).completed > 0 {
                (self.stage, self.has_opened) = (Stage::Open, true);
            } else if adapter.pair(id.number).posted() == 0 && adapter.can_post(id.number, 0) {
                adapter.post(id.number, Work::Probe);
            }
        }
        if let Some(failure) = &adapter.pair(id.number).failure {
            let reason = format!(
                "{failure}; likely causes are a peer that is gone, a link that is down, packet \
                 loss, or too short a NEARWIRE_VERBS_TIMEOUT"
            );
            self.fail(fabric, &reason);
        }
    }

    #[cold]
    fn fail(&mut self, fabric: &mut Fabric, reason: &str) {
        if let Some([ours, _]) = self.paths() {
            self.last_failure = format!("on {ours}: {reason}");
        }
        let next = (self.round >> CANDIDATE_SHIFT) + 1;
        self.enter(fabric, if self.has_opened { Round::MAX } else { next << CANDIDATE_SHIFT });
    }
}
