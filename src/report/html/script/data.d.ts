// The parts of the structs in src/report/json/ that the page reads. tests/system/page_types.rs checks them against
// real reports.

/** Null if the measure is undefined. */
type Measure = number | null;
type Interval = [number, number] | null;
type Time = string;

/** The message and the code of the reason for each null measure of an object, by key. */
interface UndefinedReasons {
  undefined: Record<string, string>;
  undefined_codes?: Record<string, string>;
}

type Status = "collapsed" | "segment_collapsed" | "labels_stopped" | "warning" | "unjudged" | "healthy" | "empty";

type Severity = "critical" | "warning" | "ok" | "neutral";

/** A model's status, ready for display. Its sentence is `prefix`, `time` and `suffix`. */
interface Verdict {
  title: string;
  severity: Severity;
  /** The sort key; 0 is the most severe status. */
  rank: number;
  prefix: string;
  time: Time | null;
  suffix: string;
  /** The code of the notice that the sentence already contains. */
  notice_code: string | null;
}

interface Report<M = ModelState> {
  version: string;
  now: Time | null;
  models: M[];
  omitted: OmittedCounts;
  collapses: ScopedCollapse[];
  segment_collapses: ScopedCollapse[];
  // Only from `eval`.
  records?: SourceTotals;
  fields?: { model: string; field: string; path: string }[];
  // Only from a daemon.
  sources?: Record<string, SourceTotals>;
  feeds?: { source: string; stalled: boolean; last_outcome: Time | null }[];
  kafka?: Kafka | null;
  health?: Health;
  refused_writes?: RefusedWrites[];
  recent_rejections?: { time: Time; source: string; position: string; cause: string }[];
}

/** The requests with events that got one HTTP status. */
interface RefusedWrites {
  status: number;
  count: number;
  last_time: Time;
  last_error: string;
}

/** How many parts a reply omits to stay within `max_series`. */
interface OmittedCounts {
  models: number;
  segments: number;
  confusion_cells: number;
}

interface ConfusionCell {
  actual: string;
  predicted: string;
  weight: number;
}

interface SourceTotals {
  accepted: number;
  dropped?: number;
  rejected: Record<string, number>;
}

interface Health {
  pull_sources: Record<string, { error: string | null }>;
  storage_error: string | null;
  reload_error: string | null;
  state_bytes: number;
  memory_limit_bytes: number;
  disk_bytes: number;
  cluster: object | null;
}

interface Kafka {
  connected: boolean;
  error: string | null;
  missing_topics: string[];
  topics: { topic: string; stalled_seconds: number; stall_cause: string | null }[];
  partitions: { topic: string; lag: number | null; skipped: number }[];
}

interface Collapse extends UndefinedReasons {
  onset: Time;
  fired_at: Time;
  cleared_at: Time | null;
  accepted: boolean;
  support: number;
  baseline: Measure;
  recall: Measure;
}

interface ScopedCollapse extends Collapse {
  model: string;
  class: string;
  dimension?: string;
  segment?: string;
}

interface Notice {
  code: string;
  message: string;
}

/** A window's measures under each `label_policy`. */
type PolicyMeasures = Record<"complete" | "sampled", Measures<ClassMeasures>>;

interface ModelState {
  model: string;
  status: Status;
  verdict: Verdict;
  notices: Notice[];
  classes: string[];
  watched_class: string;
  threshold: number | null;
  positive_score: "high" | "low";
  horizon_seconds: number;
  outcomes_of: string | null;
  join: { classes: JoinCounts[]; first_prediction: Time | null; last_outcome: Time | null };
  alarm: {
    classes: ClassAlarm[];
    predictions_stopped: boolean;
    sensitivity?: string;
    pages_by_sensitivity?: Record<string, number> | null;
  };
  labels: Labels;
  estimate:
    (UndefinedReasons & { window: string; estimated_recall: Measure; estimated_recall_interval: Interval }) | null;
  comparisons: Comparison[];
  lead_collapse: ScopedCollapse | null;
  lead_window: string;
  windows: WindowMeasures[];
}

interface ModelDetail extends ModelState, RootCauseSearch {
  /** `model_version`, then the segment fields. */
  dimensions: string[];
  /** If true, `horizon_seconds` does not apply. */
  has_unbounded_horizon: boolean;
  /** Only from a daemon. */
  omitted?: OmittedCounts;
  windows: WindowDetail[];
  /** The open ones first, then the newest. */
  incidents: Incident[];
  label_arrivals: { last: Time; is_arriving: boolean; mean_gap_seconds: number | null } | null;
  since_onset: (ScoredCases & { start: Time; by_outcome_time: boolean }) | null;
  by_prediction_time: RecallBucket[];
  latest_misses: Misclassification[];
}

/** The reply of `/page/period`: the cases with prediction times from `start` to `end` that match the filter. */
interface PeriodDetail {
  start: Time;
  end: Time;
  class: string;
  /** Nearly all its labels have arrived. */
  mature: boolean;
  omitted_segments: number;
  /** Why cases may be missing. */
  incomplete: string | null;
  /** Its chart also has the time before `start` if a collapse began there. */
  window: WindowDetail;
  latest_misses: Misclassification[];
  /** The number of ids that the daemon holds, at most, whatever their period. */
  max_held_misses: number;
}

/** The body of `POST /v1/accept`. */
interface AcceptTarget {
  model: string;
  class: string;
  dimension?: string;
  segment?: string;
}

interface RootCauseSearch {
  root_causes: RootCause[];
  explanations: { class: string; trigger: string; result: string; description: string }[];
}

interface RootCause {
  class: string;
  trigger: string;
  since: Time;
  until: Time | null;
  conditions: { field: string; equals?: string; missing?: boolean }[];
  slice: string;
  recall_before: Measure;
  recall_after: Measure;
  support_before: number;
  support_after: number;
  share: number;
  onset: Time;
  ongoing: boolean;
  timeline: SliceBucket[];
  missed_ids: string[];
}

interface TimeSpan {
  start: Time;
  end: Time;
}

interface SliceBucket extends TimeSpan {
  true_positives: number;
  false_negatives: number;
  other_true_positives: number;
  other_false_negatives: number;
}

/** Collapses of one class that began together. The first is the whole model's, if it had one. */
interface Incident {
  collapses: ScopedCollapse[];
}

/** The input of the threshold card. */
interface ScoredCases extends UndefinedReasons {
  pairs: number;
  scores: Scores | null;
  roc_auc?: Measure;
  average_precision?: Measure;
}

interface JoinCounts {
  predictions: number;
  waiting: number;
  defaulted: number;
  outcomes_waiting: number;
  outcomes_late: number;
  outcomes_unmatched: number;
}

interface ClassAlarm extends UndefinedReasons {
  class: string;
  collapse: Collapse | null;
  /** A current drop that the stream's own history explains. It pages nobody. */
  dip?: Collapse | null;
  baseline_source?: "learned" | "reference" | null;
  baseline: Measure;
  min_recall: number | null;
}

interface Labels {
  classes: { predicted: string; labelled: Measure; delay_median_seconds: Measure; delay_p99_seconds: Measure }[];
  censored: Measure;
  nothing_joins: boolean;
  source_stalled: boolean;
}

interface Comparison {
  reference: string;
  candidate: string;
  cases: [number, number];
  measures: Difference[];
  paired: boolean;
  window?: string;
  champion_chose_labels?: boolean;
  label_age_seconds?: number;
}

interface Difference extends UndefinedReasons {
  measure: string;
  class: string | null;
  reference: Measure;
  candidate: Measure;
  difference: Measure;
  interval: Interval;
  significant: boolean;
}

interface Recall extends UndefinedReasons {
  class: string;
  support: number;
  recall: Measure;
  recall_interval: Interval;
}

interface ClassMeasures extends Recall {
  precision: Measure;
  specificity: Measure;
  false_positive_ratio: Measure;
  f1: Measure;
  value_recall?: Measure;
  value_missed?: Measure;
}

interface Measures<C> extends UndefinedReasons {
  pairs: number;
  classes: C[];
  accuracy: Measure;
  balanced_accuracy: Measure;
  balanced_accuracy_interval: Interval;
  gmean: Measure;
  gmean_interval: Interval;
}

interface Period extends Measures<Recall>, TimeSpan {}

interface WindowMeasures extends Measures<ClassMeasures> {
  window: string;
  provisional: string | null;
  notice: Notice | null;
  weighted_by_coverage: boolean;
  /** Null where coverage affects no measure. */
  coverage: { predicted: string; coverage: Measure }[] | null;
  readings: PolicyMeasures | null;
  /** Null if it is omitted to stay within `max_series`. */
  confusion: ConfusionCell[] | null;
  largest_confusions?: ConfusionCell[];
  roc_auc?: Measure;
  average_precision?: Measure;
  cost?: Measure;
}

interface WindowDetail extends WindowMeasures {
  by_outcome_time: boolean;
  periods: Period[];
  scores: Scores | null;
  segments: Segment[];
}

interface Scores extends UndefinedReasons {
  sweep: OperatingPoint[] | null;
  /** The counts of the classes that were predicted, and whether the default threshold gives them. */
  predicted?: OperatingPoint;
  follows_threshold?: boolean;
  suggested?: (OperatingPoint & { goal: string }) | null;
  calibration?: { mean_score: Measure; positive_share: Measure }[] | null;
}

interface OperatingPoint {
  threshold: number;
  tp: number;
  fp: number;
  fn: number;
  tn: number;
  flagged: number;
  recall: number;
  false_positive_ratio: number;
  precision: Measure;
}

interface Segment extends UndefinedReasons {
  dimension: string;
  segment: string;
  support: number;
  misses: number;
  recall: Measure;
  attribution: Attribution | null;
}

/** A segment's part in the whole model's collapse, from its onset on. */
interface Attribution {
  share_of_drop: number;
  share_of_cases: number;
  stands_out: boolean;
  is_new_version: boolean;
}

interface RecallBucket {
  first: Time;
  last: Time;
  hits: number;
  misses: number;
}

interface Misclassification {
  id: string;
  actual: string;
  predicted: string;
  score: number | null;
  predicted_at: Time | null;
}

/** The input of each card on a model's page. */
interface View {
  report: Report;
  model: ModelDetail;
  /** The cases on display: those of `period` if there is one. */
  window: WindowDetail;
  period: PeriodDetail | null;
  /** The class on display. */
  className: string;
  /** The root causes for the cases on display, or the text of why there are none yet; null if none are searched for. */
  search: RootCauseSearch | string | null;
  isLive: boolean;
}

type Child = Node | string | null | undefined | false | Child[];
