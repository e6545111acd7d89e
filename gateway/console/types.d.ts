// The answers of the HTTP routes, as far as the console reads them.

export interface NodeInfo {
  node: number;
  version: string;
  user: string;
  sees_cluster: boolean;
}

export interface Snapshot {
  table: string;
  tables_left: number;
  rows_done: number;
  rows_estimated: number;
  rows_per_second: number;
  seconds_left: number | null;
}

export interface Source {
  name: string;
  node: number | null;
  state: string;
  server?: string | null;
  position?: string | null;
  checkpoint?: string | null;
  lag_seconds?: number | null;
  lag_bytes?: number | null;
  slot?: string;
  retained_wal_bytes?: number;
  error?: { cause: string; remedy: string } | null;
  warnings?: string[];
  snapshot?: Snapshot | null;
  repairs_pending?: number;
  repairs?: { table: string; kinds: string[]; rows_done: number | null }[];
  held_deletes?: { table: string; keys: number }[];
  audit?: { finished_at: string | null; tables_done: number; tables_total: number; tables_different: number } | null;
  set_aside?: string[];
  interventions?: { at: string; what: string }[];
  jumps?: number;
  journal?: { commits: number; commit_age_seconds: number; tail_bytes: number } | null;
}

export interface Topic {
  name: string;
  kind: "captured" | "view" | "produced";
  source: string | null;
  base: string | null;
  error?: string;
  partitions: number;
  start_offset: number;
  end_offset: number;
  stored_bytes: number;
}

export interface TopicDetail extends Topic {
  where: string | null;
  offsets: { partition: number; start_offset: number; end_offset: number }[];
}

export interface Group {
  name: string;
  state: string;
  members: number;
  lag: number;
  topics: { topic: string; lag: number }[];
}

export interface GroupDetail extends Group {
  offsets: { topic: string; partition: number; committed_offset: number; end_offset: number; lag: number }[];
}

export interface Cluster {
  node: number;
  coordinator: { reachable: boolean; problem?: string | null };
  nodes: { id: number; kafka: string; admin: string; rack: string | null; draining: boolean }[];
  journals: { name: string; leader: number | null; problem: string | null }[];
}

export interface Configuration {
  version: number;
  error?: string | null;
  warnings?: string[];
}

export interface Column {
  name: string;
  type: string;
  nullable: boolean;
  key: boolean;
}

export interface Schema {
  table: string | null;
  format: string;
  partial_before: boolean;
  columns: Column[];
}

export interface SchemaVersion extends Schema {
  offset: number;
  timestamp_ms: number;
  position: string | null;
}

export type Payload = string | { base64: string } | null;
export type Row = (string | null)[];

export interface KafkaRecord {
  partition: number;
  offset: number;
  timestamp_ms: number;
  key: Payload;
  value: Payload;
  headers: [string, Payload][];
  truncated: boolean;
  op?: string | null;
  position?: string | null;
  schema?: number;
  before?: Row | null;
  after?: Row | null;
}

export interface Records {
  records: KafkaRecord[];
  schemas: Schema[];
  next: Record<string, number>;
  scanned: number;
}

/** What one poll measured. A topic that did not move has no rate here. */
export interface Sample {
  at: number;
  topicRates: Map<string, number>;
  sourceRates: Map<string, number>;
  sourceLags: Map<string, number>;
  groupLags: Map<string, number>;
}

export interface State {
  node: NodeInfo;
  sources: Source[];
  topics: Topic[];
  groups: Group[];
  cluster: Cluster | null;
  configuration: Configuration | null;
  views: { name: string; problem: string | null }[];
  history: Sample[];
}

export interface Page {
  element: Element;
  update?(state: State): void;
}
