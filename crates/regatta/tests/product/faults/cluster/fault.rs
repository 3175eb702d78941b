//! What goes wrong on Kubernetes.

use std::ops::Range;

use crate::faults::{history::Leaders, stage};

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    /// It may be back before its Lease runs out, or after.
    KillLeader,
    /// With writes on their way, which arrive once the other replica leads.
    FreezeLeader,
    /// The Lease goes to the standby, and the leader works on without hearing of it, as after a suspend.
    TwoLeaders,
    CutOffLeader,
    CutOffStandby,
    /// The leader is stopped while the standby's caches lag.
    HandOverToLaggard,
    RestartApiServer,
    ExpireWatches,
    DelayWatches,
    DropWatches,
    TooManyRequests,
    InternalErrors,
    LoseReplies,
    /// A node dies with its games, and a new one takes its name.
    LoseNode,
    /// The same, but its Node and its Pods stay.
    RebootNode,
    /// Any but the leader's. It returns before or after its Lease is overdue.
    CutOffNode,
    CutOffLeadersNode,
    /// As by Karpenter, until it thinks better of it.
    TaintNode,
    DrainNode,
}

impl stage::Fault for Fault {
    /// The slow ones are spread out, so that seeds take about as long as each other.
    const ALL: &[Self] = &[
        Self::CutOffNode,
        Self::LoseReplies,
        Self::DrainNode,
        Self::FreezeLeader,
        Self::TaintNode,
        Self::LoseNode,
        Self::KillLeader,
        Self::ExpireWatches,
        Self::TooManyRequests,
        Self::RestartApiServer,
        Self::DelayWatches,
        Self::CutOffLeader,
        Self::DropWatches,
        Self::InternalErrors,
        Self::HandOverToLaggard,
        Self::CutOffStandby,
        Self::TwoLeaders,
        Self::CutOffLeadersNode,
        Self::RebootNode,
    ];
    const PER_SEED: usize = 3;

    /// A leader gives up after 10 s, and the other replica takes over after 15 s. A node is overdue after at most 15 s.
    fn lasts_ms(self) -> Range<u64> {
        match self {
            Self::FreezeLeader => 16_000..19_000,
            Self::KillLeader => 0..20_000,
            Self::CutOffLeader => 8_000..20_000,
            Self::CutOffNode | Self::CutOffLeadersNode => 8_000..25_000,
            Self::TaintNode | Self::DrainNode => 4_000..10_000,
            Self::TwoLeaders => 4_000..7_000,
            Self::RestartApiServer => 0..4_000,
            _ => 2_000..6_000,
        }
    }

    fn is_outage(self) -> bool {
        matches!(self, Self::RestartApiServer)
    }

    fn leaders(self) -> Leaders {
        match self {
            Self::FreezeLeader | Self::CutOffLeader | Self::CutOffLeadersNode => Leaders::OneAndLateWrites,
            Self::TwoLeaders => Leaders::Two,
            _ => Leaders::One,
        }
    }
}
