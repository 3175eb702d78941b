/// Something that goes wrong for one process. Each has its like on a real cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// The process dies just before it sends a write, and starts again.
    CrashBeforeWrite,
    /// It dies once a write is stored, before it hears of that.
    CrashAfterWrite,
    /// It dies just before a watch tells it of a change.
    CrashBeforeEvent,
    /// A write is stored, and the connection breaks before the reply.
    LostReply,
    /// The connection breaks, and the write is stored some time later.
    LateWrite,
    /// Another writer gives the object a new version first, so a conditional write gets a 409.
    Conflict,
    /// A request is refused with a 429.
    TooManyRequests,
    /// A request is slow to reach the API server.
    SlowRequest,
    /// Its reply is slow to come back.
    SlowReply,
    /// A list that accepts any version (`resourceVersion=0`) is answered from the past.
    StaleList,
    /// A watch falls behind.
    DelayedEvents,
    /// A watch falls behind, and then shows only the last version of each object, as a new list would.
    MergedEvents,
    /// A watch falls behind, and then expires. What it had not shown is lost, and the client must list again.
    ExpiredWatch,
    /// A watch's connection breaks. It can be resumed.
    BrokenWatch,
    /// A second copy of the process runs for a while, and both believe that they lead.
    TwoLeaders,
}

impl Fault {
    /// Every fault.
    pub const ALL: &[Self] = &[
        Self::CrashBeforeWrite,
        Self::CrashAfterWrite,
        Self::CrashBeforeEvent,
        Self::LostReply,
        Self::LateWrite,
        Self::Conflict,
        Self::TooManyRequests,
        Self::SlowRequest,
        Self::SlowReply,
        Self::StaleList,
        Self::DelayedEvents,
        Self::MergedEvents,
        Self::ExpiredWatch,
        Self::BrokenWatch,
        Self::TwoLeaders,
    ];

    /// Whether it has a duration.
    pub(crate) fn lasts(self) -> bool {
        !matches!(self, Self::LostReply | Self::Conflict | Self::TooManyRequests | Self::StaleList | Self::BrokenWatch)
    }
}
