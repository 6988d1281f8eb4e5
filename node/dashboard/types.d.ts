// For the type checker: what the page is built from, and the parts of the API's answers it reads.

declare const Chart: any;

type Child = Node | string | false | null | undefined | Child[];

type Cursor = string | number | null;
type Source = "shared" | "fallback" | "local" | "none";
type Mode = "shared" | "fallback" | "local";

interface Identity {
  name: string;
  role: "admin" | "viewer" | "client" | "gateway";
  client: string | null;
  postgres: boolean;
}

interface Reading {
  name: string;
  unit: string;
  per: string;
  window: string;
  concurrent: boolean;
  refill: number | null; // of a bucket, in each window
  limit: number | null; // a bucket's burst; null if unlimited
  used: number | null; // null, like the next two, if it cannot be read
  remaining: number | null;
  reset_ms: number | null;
}

interface ClientState {
  client: string;
  source: Source;
  on_outage: "open" | "closed";
  shadow: boolean;
  audit: "decisions" | "counts";
  domain?: { rules: number }; // of Envoy; it has no limits of its own
}

interface Usage extends ClientState {
  limits: Reading[];
}

interface Gauge extends ClientState {
  fullest: Reading | null; // null for a domain
}

interface Counts {
  allowed: number;
  denied: number;
}

interface Trend {
  timezone: string;
  total: Counts & { in_outage: number; charged: Record<string, number> };
  points: (Counts & { at: string })[];
  callers: (Counts & { caller: string | null })[];
  caller_count: number;
  has_gaps: boolean;
}

interface RefusedKey {
  key: string;
  denied: number;
}

interface Outage extends Counts {
  from: string;
  to: string;
}

interface Decision {
  at: string;
  node: string;
  key: string | null;
  caller: string | null;
  request_id: string | null;
  cost: Record<string, number>;
  allowed: boolean;
  source: Source;
  reason: string | null;
  waited_ms: number | null;
  reserved: Record<string, number> | null; // if it has been settled
}

interface ApiKey {
  name: string;
  role: string;
  client: string | null;
  caller: string | null;
  owner: "file" | "postgres";
}

interface Written {
  nodes: { applied: string[]; unconfirmed: string[] };
}

interface Change {
  at: string;
  author: string;
  node: string;
  kind: "client" | "key" | "reset";
  name: string;
  action: "create" | "update" | "delete" | "reset";
  before: unknown;
  after: unknown;
}

interface Member {
  name: string;
  state: "alive" | "suspect" | "dead" | "left" | "registered" | "unheard";
  self: boolean;
  counted: boolean;
  awaited: boolean;
}

/** A member that this node hears. */
interface Reporter extends Member {
  mode: Mode;
  mode_for_ms: number;
  breaker: "closed" | "open" | "half_open";
  live: number;
  roster: number;
  unheard: string[];
  audit_pending: number;
}

interface Status {
  node: string;
  version: string;
  uptime_ms: number;
  mode: Mode;
  redis: {
    last_error: string | null;
    eviction_policy: string | null;
    servers?: { address: string; lanes: { breaker: Reporter["breaker"] }[] }[];
  };
  recovery: { holding_closed: boolean };
  table: { ledger_error: string | null };
  cluster: {
    name: string;
    live: number;
    roster: number;
    members: Member[];
    gossip?: { name_conflict?: string };
  };
  policies: {
    file?: { error: string | null };
    postgres?: { error: string | null; refused: Record<string, string> };
  };
  audit: {
    enabled: boolean;
    pending: number;
    lag_ms?: number;
    rows?: string;
    damaged_files?: number;
    journal_error?: string | null;
    worker_error?: string | null;
  };
  clients: { fail_closed: number };
}
