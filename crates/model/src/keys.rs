//! Label, annotation and variable names that Agones' clients, or Regatta's parts, rely on.

/// Label on sets, servers and Pods: the Fleet's name. Empty on the servers of a bare set.
pub const FLEET: &str = "agones.dev/fleet";
/// Label on servers and Pods: the GameServerSet's name.
pub const GAME_SERVER_SET: &str = "agones.dev/gameserverset";
/// Label on Pods: the GameServer's name.
pub const GAME_SERVER: &str = "agones.dev/gameserver";
/// Label on Pods. A game's Pod has the value [`ROLE_GAME_SERVER`].
pub const ROLE: &str = "agones.dev/role";
/// The [`ROLE`] of a game's Pod.
pub const ROLE_GAME_SERVER: &str = "gameserver";
/// Label on Pods, which a PodDisruptionBudget selects when it is `false`.
pub const SAFE_TO_EVICT: &str = "agones.dev/safe-to-evict";

/// Prefix of the labels and annotations that a game sets through the SDK.
pub const SDK_PREFIX: &str = "agones.dev/sdk-";
/// Annotation: the Agones version whose API the object was made under.
pub const SDK_VERSION: &str = "agones.dev/sdk-version";
/// The value of [`SDK_VERSION`].
pub const AGONES_VERSION: &str = "1.60.0";
/// Annotation on Pods: the name of the game's container.
pub const CONTAINER: &str = "agones.dev/container";
/// Annotation on Pods: for each container, the indexes of its Passthrough ports, as JSON.
pub const PASSTHROUGH_PORTS: &str = "agones.dev/container-passthrough-port-assignment";
/// Annotation on servers: the IP address of a game that runs outside Regatta, with no Pod.
pub const DEV_ADDRESS: &str = "agones.dev/dev-address";
/// Annotation on servers: the time of the latest allocation.
pub const LAST_ALLOCATED: &str = "agones.dev/last-allocated";
/// Annotation on servers: when the state became `Error`.
pub const ERRORED_AT: &str = "agones.dev/errored-at";
/// Annotation on Pods that Kubernetes' cluster autoscaler reads.
pub const AUTOSCALER_SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// Annotation on Pods that Karpenter reads.
pub const KARPENTER_DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

/// Annotation on Pods: the server's ports as players see them, as a JSON list of name and port.
pub const PUBLIC_PORTS: &str = "regatta.dev/ports";
/// Annotation on Nodes: the comma-separated port numbers that other programs hold.
pub const PORTS_IN_USE: &str = "regatta.dev/ports-in-use";
/// Annotation on servers: marks the sidecar's latest write, so that a retry never applies twice.
pub const LAST_SDK_WRITE: &str = "regatta.dev/last-sdk-write";
/// Annotation on servers: a copy of [`LAST_ALLOCATED`] while the game alone has allocated its server.
pub const SELF_ALLOCATED: &str = "regatta.dev/self-allocated";
/// Annotation on servers: present while the sidecar waits for a gap between the writes of others.
pub const SDK_TURN: &str = "regatta.dev/sdk-turn";
/// Annotation on servers: marks the latest write of each allocator, so that a lost reply loses nothing.
pub const LAST_ALLOCATOR_WRITES: &str = "regatta.dev/last-allocator-writes";
/// Annotation on servers: digests of the request ids that took the server.
pub const RECEIPTS: &str = "regatta.dev/receipts";
/// Annotation on servers: the state, the deadline and the ticket of each named seat.
pub const SEAT_HOLDERS: &str = "regatta.dev/seat-holders";
/// Annotation on servers: how many of its seats have expired.
pub const EXPIRED_SEATS: &str = "regatta.dev/expired-seats";
/// Annotation on servers: why Regatta made the server Unhealthy, Error or Shutdown.
pub const CAUSE: &str = "regatta.dev/cause";
/// Annotation on servers, and label on their records: the [`EndReason`](crate::EndReason).
pub const END_REASON: &str = "regatta.dev/end-reason";
/// Annotation on servers: the state that a server had until it ended.
pub const ENDED_FROM: &str = "regatta.dev/ended-from";
/// Annotation on a server that stays after its end: its record has been written.
pub const RECORDED: &str = "regatta.dev/recorded";
/// Annotation on servers: when the server last turned Ready.
pub const READY_AT: &str = "regatta.dev/ready-at";
/// Annotation on servers: present while the server's node is leaving, with the taint or the event that says so.
pub const NODE_LEAVING: &str = "regatta.dev/node-leaving";
/// Annotation on Pods: the comma-separated nodes that the Pod was kept off, since they were silent.
pub const AVOIDED_NODES: &str = "regatta.dev/avoided-nodes";
/// Annotation on Pods: the node that the Pod was kept off, since it was being emptied.
pub const EMPTIED_NODE: &str = "regatta.dev/emptied-node";
/// Annotation on sets, and label on records: the number of their template in the Fleet's history.
pub const REVISION: &str = "regatta.dev/revision";

/// Option of a Fleet: `true` holds its rollout where it is. On a set, it marks the old build of that pause.
pub const PAUSED: &str = "regatta.dev/paused";
/// Option of a Fleet: the percentage of new matches at which its rollouts hold.
pub const CANARY: &str = "regatta.dev/canary";
/// Option of a Fleet: `false` keeps a failed build in service.
pub const FALLBACK: &str = "regatta.dev/fallback";
/// Option of a Fleet: `true` keeps new players out of the matches of earlier builds.
pub const CLOSE_OLD_ROOMS: &str = "regatta.dev/close-old-rooms";
/// Option of a Fleet: how long a node must hold only unused servers before they move, or `never`.
pub const CONSOLIDATE_AFTER: &str = "regatta.dev/consolidate-after";
/// Annotation on a Fleet's template: when `regatta rollout restart` last made a new build of it.
pub const RESTARTED_AT: &str = "regatta.dev/restarted-at";
/// Annotation on a Fleet: why it gets its next build. The history keeps a copy.
pub const CHANGE_CAUSE: &str = "kubernetes.io/change-cause";
/// Annotation on a Pod's template: the copy of its program that `regatta run` has kept.
pub const KEPT_PROGRAM: &str = "regatta.dev/kept-program";
/// Annotation on a Fleet: asks it to go back to the `previous` build that worked, or to the revision of this number.
pub const UNDO: &str = "regatta.dev/undo";
/// Annotation on Fleets, sets and servers: `true` closes one to allocation, and deletes it after its matches.
pub const DELETE_WHEN_DRAINED: &str = "regatta.dev/delete-when-drained";
/// Option of a Fleet: the longest time that a server may stay Allocated.
pub const MAX_ALLOCATED_TIME: &str = "regatta.dev/max-allocated-time";
/// Option of a Fleet: the longest time that an Allocated server's [`IDLE_COUNTER`] may stay at zero.
pub const MAX_IDLE_TIME: &str = "regatta.dev/max-idle-time";
/// Option of a Fleet: the counter that [`MAX_IDLE_TIME`] watches.
pub const IDLE_COUNTER: &str = "regatta.dev/idle-counter";
/// Option of a Fleet: how long an Allocated server may have none of its [`SEATS`] taken.
pub const CLOSE_EMPTY_AFTER: &str = "regatta.dev/close-empty-after";
/// Option of a server: the list whose values are seats for named players.
pub const SEATS: &str = "regatta.dev/seats";
/// Option of a server: how long a seat waits for its player.
pub const SEAT_HOLD_SECONDS: &str = "regatta.dev/seat-hold-seconds";
/// Option of a server: how long a player who drops keeps the seat.
pub const SEAT_GRACE_SECONDS: &str = "regatta.dev/seat-grace-seconds";
/// Option of a server whose game has no SDK: `true` makes it Ready once its first port is bound.
pub const READY_WHEN_BOUND: &str = "regatta.dev/ready-when-bound";
/// Option of a Pod on one machine: the comma-separated images that stand for programs of that machine.
pub const LOCAL_IMAGES: &str = "regatta.dev/local-images";
/// The image that stands for a program of the machine in every Pod.
pub const LOCAL_IMAGE: &str = "local";
/// Option of a Pod on one machine: the comma-separated fields that it runs without, as `FIELD` or `CONTAINER.FIELD`.
pub const IGNORED_FIELDS: &str = "regatta.dev/ignored-fields";
/// Option of a Pod on one machine: a packet, in hexadecimal, that its game must answer to count as ready.
pub const UDP_PROBE: &str = "regatta.dev/udp-probe";
/// Option of an autoscaler: the percentage of requests that should find a Ready server.
pub const GOAL: &str = "regatta.dev/goal";
/// Option of an autoscaler: a Counter or List buffer counts only the seats that whole parties of this size can take.
pub const PARTY_SIZE: &str = "regatta.dev/party-size";
/// Option of an autoscaler: how long a lower result must last before the Fleet shrinks.
pub const SCALE_DOWN_DELAY: &str = "regatta.dev/scale-down-delay";

/// Option of an allocation: requests with the same id get the same server.
pub const REQUEST_ID: &str = "regatta.dev/request-id";
/// Option of an allocation: how long it may wait for a server.
pub const WAIT: &str = "regatta.dev/wait";
/// Annotation in the answer to an allocation: a JSON object with the ticket of each player that it names.
pub const TICKETS: &str = "regatta.dev/tickets";

/// Finalizer that keeps a server until its Pod is gone.
pub const FINALIZER: &str = "agones.dev/controller";
/// The name that old versions of Agones gave to [`FINALIZER`].
pub const LEGACY_FINALIZER: &str = "agones.dev";

/// The field manager of `regatta apply` and `regatta run`.
pub const APPLY_MANAGER: &str = "regatta-apply";

/// Name of the container that serves the SDK.
pub const SIDECAR_CONTAINER: &str = "agones-gameserver-sidecar";
/// Variable that tells a game the SDK's gRPC port.
pub const GRPC_PORT_VARIABLE: &str = "AGONES_SDK_GRPC_PORT";
/// Variable that tells a game the SDK's REST port.
pub const HTTP_PORT_VARIABLE: &str = "AGONES_SDK_HTTP_PORT";
/// Variable that `regatta run` changes whenever a game's files do.
pub const BUILD_VARIABLE: &str = "REGATTA_BUILD";
/// Path of the probe through which the sidecar reports the game's health.
pub const GAME_HEALTH_PATH: &str = "/gshealthz";
/// Path of the sidecar's own liveness probe.
pub const SIDECAR_HEALTH_PATH: &str = "/healthz";
