// What the page reads. The sources of these shapes are tds-wire's report.rs and stored.rs, and tds-api.

export type Bottleneck =
  | "clients"
  | "dispatcher"
  | "workers"
  | "no-workers"
  | "limit"
  | "paused"
  | "held";

export interface Overview {
  pools: Pool[];
  clients: Client[];
  dispatchers: { dispatcher: string }[];
  problems: string[];
}

export interface Flow {
  arrived_per_sec: number;
  dispatched_per_sec: number;
  ended_per_sec: number;
  units_per_sec: number;
  wait_p99_secs: number | null;
  mean_run_secs: number | null;
}

export interface Pool extends Flow {
  pool: string;
  paused: boolean;
  held_secs: number | null;
  dead_letters: number;
  unread: number;
  waiting: number;
  runnable: number;
  delayed: number;
  domain_count: number;
  oldest_waiting_secs: number;
  bottleneck: Bottleneck;
  evidence: string;
  advice: string;
  noisy_domains: string[];
  notes: string[];
  usage: { domains: (Usage & { domain: string })[] };
  groups: Group[];
  domains: Domain[];
}

export interface Group {
  group: string;
  plain_workers: number;
  plain_slots: number;
  sdk_workers: {
    worker: string;
    host: string;
    slots: number;
    draining: boolean;
    last_seen_unix_ms: number;
  }[];
  queued: number;
  workers: number;
  slots: number;
  busy_slots: number;
  wanted_slots: number;
  ended_per_sec: number;
}

export interface Domain {
  domain: string;
  share: number;
  flow: Flow | null;
  backlog: Backlog | null;
  usage: Usage | null;
}

export interface Usage {
  attempts: number;
  worker_secs: number;
  units: number;
  since_unix_ms: number;
}

export interface Backlog {
  weight: number;
  waiting: number;
  delayed: number;
  in_flight: number;
  oldest_waiting_secs: number;
  paused: boolean;
  held_secs: number | null;
  keys: { blocked: number; held: number; waiting: number };
  waits_for: string | null;
}

export interface Client {
  client: string;
  waiting: number;
  consumed: number;
}

export interface DomainSettings {
  domain: string;
  pool: string | null;
  settings: Record<string, string | number | boolean | string[] | Record<string, number> | null>;
  sources: Record<string, string>;
  stored: { pool?: string; plan?: string }[];
}

export interface Errors {
  total: number;
  errors: { error: string; count: number; status: string; last: string; domains: string[] }[];
  others: number;
}

export interface Letter {
  id: string;
  uid: string;
  domain: string;
  closed: string;
  attempts: number;
  input?: string;
  input_base64?: string;
  history: Attempt[];
}

export interface Attempt {
  number: number;
  worker: string;
  started: string;
  ended: string;
  outcome: string;
  error: string;
}

export interface Task {
  id: string;
  uid: string;
  domain: string;
  pool: string;
  state: string;
  attempt: number;
  priority: string;
  key: string | null;
  type: string | null;
  progress: string | null;
  error: string | null;
  duplicate_of: string | null;
  arrived: string | null;
  due: string | null;
  started: string | null;
  closed: string | null;
  waits_for: string | null;
  ahead: number | null;
  starts_in_secs: number | null;
  history: Attempt[];
}

/** What the page shows in place of a pool. */
export interface View {
  title: string;
  element: HTMLElement;
  /** It is called when the view opens, and after each action. */
  load?: () => Promise<void>;
  /** Each is called at those times, and every few seconds until the user is refused. */
  polls?: (() => Promise<void>)[];
}
