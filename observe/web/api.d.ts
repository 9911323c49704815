// What the page reads of /api/pools. The source of these shapes is src/report.rs.

export type Bottleneck = "clients" | "dispatcher" | "workers" | "no-workers" | "limit" | "paused";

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
  wait_p99_secs: number | null;
  mean_run_secs: number | null;
}

export interface Pool extends Flow {
  pool: string;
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
  groups: Group[];
  domains: Domain[];
}

export interface Group {
  group: string;
  plain_workers: number;
  plain_slots: number;
  sdk_workers: { worker: string; host: string; slots: number; last_seen_unix_ms: number }[];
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
  backlog: { weight: number; waiting: number; waits_for: string | null } | null;
}

export interface Client {
  client: string;
  waiting: number;
  consumed: number;
}
