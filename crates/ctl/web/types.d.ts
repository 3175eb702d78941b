// What `src/dashboard` sends. Times are in seconds since 1970.

type Child = import("preact").ComponentChildren;
type Params = Record<string, string | number | undefined>;

interface Named {
  namespace: string;
  name: string;
}

type Tone = "plain" | "good" | "busy" | "bad";

interface Standing {
  word: string;
  tone: Tone;
  message: string;
}

type State = "allocated" | "reserved" | "ready" | "starting";
type Counts = Record<State | "desired" | "waiting", number>;

type Kind = "fleets" | "gameservers" | "gameserversets" | "fleetautoscalers" | "gameserverrecords" | "nodes";

interface Overview {
  target: string;
  /** Null stands for all. */
  namespace: string | null;
  /** Seconds since the data was known to be fresh. Null while it loads. */
  age: number | null;
  trouble: string | null;
  /** Why `regatta up` can store nothing. */
  storageFailure: string | null;
  /** A sentence for each kind that the user may not see. */
  hidden: Partial<Record<Kind, string>>;
  attention: { degraded: number; lost: number | null; lostElsewhere: number; waiting: number };
  fleets: Fleet[];
}

/** What every view is drawn from. */
interface Installation extends Overview {
  isStale: boolean;
}

interface Fleet extends Named {
  standing: Standing;
  build: string;
  counts: Counts;
  /** Matches, in the last hour. */
  lost: number;
  concerns: [Tone, string][];
  isPaused: boolean;
  canaryRevision: number | null;
  /** Null if there is no earlier build that has not failed. */
  undoRevision: number | null;
  autoscalers: { name: string; policy: string; standing: Standing; desired: number }[];
}

interface Build {
  revision: number;
  states: ("current" | "serving" | "canary" | "failed")[];
  /** A canary's, in percent. */
  share: number | null;
  runs: string;
  changes: string;
  changeCause: string | null;
  createdAt: number | null;
  ready: number;
  allocated: number;
  /** Matches that are over, and those of them that the build lost. */
  played: number;
  lost: number;
  failure: string | null;
}

interface ServerId extends Named {
  uid: string;
}

interface ServerRow extends ServerId {
  standing: Standing;
  node: string;
  endpoint: string;
  otherPorts: number[];
  seats: [name: string, used: number, capacity: number][];
  endedAt: number | null;
  hasLostMatch: boolean;
}

/** One page of a search, with the servers that the keyboard can reach from it. */
interface Found extends Record<"selected" | "first" | "before" | "after" | "last", ServerId | null> {
  live: number;
  ended: number;
  page: number;
  pages: number;
  rows: ServerRow[];
}

interface Server {
  row: ServerRow;
  fleet: string;
  createdAt: number | null;
  nodeLeaving: string | null;
  revision: number | null;
  labels: [key: string, value: string][];
  ports: { name: string; endpoint: string }[];
  seats: { name: string; used: number; capacity: number; values: string[] }[];
  players: { name: string; state: "Held" | "Admitted" | "Dropped" | "Added"; expiresAt: string | null }[];
}

interface Period extends Counts {
  from: number;
  to: number;
  allocations: number;
  idleSeconds: number;
}

interface Timeline {
  now: number;
  step: number;
  periods: Period[];
  gaps: [from: number, to: number][];
}

interface NodeRow extends Record<"servers" | "ready" | "reserved" | "allocated", number> {
  name: string;
  standing: Standing;
}

interface Happening {
  at: number;
  isWarning: boolean;
  message: string;
}

type Action = "scale" | "allocate" | "pause" | "resume" | "promote" | "undo";

interface Replies {
  overview: Overview;
  servers: Found;
  server: Server;
  chart: Timeline;
  nodes: NodeRow[];
  builds: { builds: Build[]; fallback: string | null; note: string | null };
  demand: [from: number, requests: number][];
  events: Happening[];
  log: { text: string; isCut: boolean };
  usage: { cpu: string; memory: string } | null;
  rights: Action[];
  /** The build that an undo would restore. */
  undo: string;
  /** For a namespace with no Fleet. */
  hints: string[];
  action: { message: string; server: string | null };
}
