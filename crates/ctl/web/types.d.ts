// What `src/dashboard/views.rs` sends.

interface Named {
  namespace: string;
  name: string;
}

interface Standing {
  word: string;
  tone: "plain" | "good" | "busy" | "bad";
  message: string;
}

type State = "allocated" | "reserved" | "ready" | "starting";

/** `at` is in seconds since 1970. */
type Sample = Record<State | "desired" | "at", number>;

interface Generation {
  revision: number | null;
  states: ("current" | "serving" | "canary" | "failed")[];
  build: string;
  standing: Standing;
  desired: number;
  ready: number;
  allocated: number;
  /** Matches that are over, and those of them that the build lost. */
  played: number;
  lost: number;
}

interface Autoscaler {
  name: string;
  policy: string;
  standing: Standing;
  desired: number;
}

interface Fleet extends Named {
  standing: Standing;
  isPaused: boolean;
  /** Null if there is no earlier build that has not failed. */
  undoRevision: number | null;
  counts: Sample;
  generations: Generation[];
  autoscalers: Autoscaler[];
}

interface Overview {
  target: string;
  /** Null stands for all. */
  namespace: string | null;
  /** Seconds since the data was known to be fresh. Null while it loads. */
  age: number | null;
  trouble: string | null;
  serverChanges: number;
  fleets: Fleet[];
  history: Sample[];
}

interface Server extends Named {
  node: string;
  fleet: string;
  standing: Standing;
  address: string;
  seats: [name: string, used: number, capacity: number][];
}

interface Happening {
  at: number;
  kind: string;
  isWarning: boolean;
  message: string;
}

interface Replies {
  overview: Overview;
  servers: Server[];
  /** The buttons that the user has no right to use on a Fleet. */
  forbidden: string[];
  events: Happening[];
  log: string;
  action: string;
}
