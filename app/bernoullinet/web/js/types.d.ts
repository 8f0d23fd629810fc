// The API response fields that the page reads. /openapi.json has the full schemas.

type NullableNumber = number | null;
type Label = string | number | boolean;
type Verdict = "detected" | "not_detected" | "too_little_data" | "not_tested" | "not_testable";
type Child = Node | string | number | false | null | undefined | Child[];
type Attributes = Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>;
type Point = [number, number];

interface ProblemDocument {
  status: number;
  code: string;
  detail: string;
  field?: string | null;
  row?: number | null;
  column?: string | number | null;
  reasons?: Record<string, number> | null;
  faults?: Fault[] | null;
  remedies?: { description: string; settings: Record<string, unknown> }[] | null;
}

/** Refers to the whole row if `column` is absent. */
interface CellLocation {
  row: number;
  column?: string | number | null;
}

interface Fault extends CellLocation {
  reason: string;
  detail: string;
}

interface PredictionTarget {
  threshold?: number;
  model: string;
  version: number;
}

interface Job {
  id: string;
  state: "queued" | "running" | "succeeded" | "failed" | "cancelled";
  kind: "train" | "study";
  result: Study | null;
  model: string | null;
  version: number | null;
  progress: { epoch: number; epochs: number; stage: string | null; seconds_left: NullableNumber };
  error: string | null;
  code?: string | null;
  created: string;
}

interface JobEvent extends Job {
  losses: [epoch: number, training: NullableNumber, validation: NullableNumber][];
}

interface Scores {
  auc: number;
  log_loss: number;
  accuracy: number;
}

interface Effect {
  name: string;
  per: string;
  odds_ratio: NullableNumber;
  interval: NullableNumber[] | null;
  p_value: NullableNumber;
  counts?: Record<"yes" | "no", { rows: number; present: number; rate: number }> | null;
}

interface PlanetSectors {
  planet: string;
  group: string | null;
  observed: number[];
  expected: number[];
  deviation: number[];
  p_values: number[];
  p_value: number;
  verdict: Verdict;
}

interface Study {
  question: string;
  recipe?: Recipe["name"];
  verdict: Verdict;
  summary: string;
  hypotheses: {
    name: string;
    group: string | null;
    births: number;
    observed: NullableNumber;
    expected: NullableNumber;
    deviation: NullableNumber;
    p_value: NullableNumber;
    verdict: Verdict;
    note: string | null;
  }[];
  sectors: PlanetSectors[];
  cannot_test: string;
  method: string[];
  earlier_attempts?: number;
  data: DataSummary & { file?: { name?: string }; years: Point; groups: { name: string; births: number }[] };
  data_fingerprint: string;
  warnings: string[];
  release: string;
  settings: Record<string, unknown>;
}

interface Evidence {
  verdict: Verdict;
  summary: string;
  baseline_auc?: NullableNumber;
  combined_auc?: NullableNumber;
  earlier_attempts?: NullableNumber;
  caveat?: string | null;
  hypotheses?: (Effect & { verdict: Verdict })[];
  leading?: Effect[];
  simulations?: { summary: string } | null;
  method?: string[];
}

/** Not named `Report`, which is a DOM type. An imported network's report has none of these fields. */
interface ModelReport {
  rows?: { train: number; validation: number; test: number };
  test?: (Scores & { rows: number; auc_interval: Point }) | null;
  base_rate?: { probability: number; log_loss: number; accuracy: number } | null;
  beats_base_rate?: boolean | null;
  epochs?: number;
  best_epoch?: number;
  history?: { train_loss: NullableNumber[]; validation_loss: NullableNumber[] };
  warnings?: string[];
  device?: string;
  release?: string;
  threshold?: number;
  thresholds?: ThresholdMetrics[] | null;
  population?: { rows: number; folds: number; penalties: unknown[] } | null;
  changed_settings?: string[];
  data?: DataSummary;
  data_fingerprint?: string;
  evidence?: Evidence | null;
  survival?: Survival;
  roc?: { false_positive_rate: NullableNumber[]; true_positive_rate: NullableNumber[] } | null;
  calibration?: { predicted: NullableNumber[]; observed: NullableNumber[] } | null;
  importance?: { features: { name: string; loss_increase: NullableNumber; standard_error: NullableNumber }[] } | null;
  cross_validation?: { folds: Scores[]; mean: Scores; deviation: Scores } | null;
  search?: {
    candidates: {
      screened_out?: boolean;
      hidden_dims: number[];
      lr: NullableNumber;
      l1: NullableNumber;
      l2: NullableNumber;
      validation_loss: NullableNumber;
    }[];
  } | null;
}

interface ThresholdMetrics {
  threshold: number;
  precision: NullableNumber;
  recall: number;
  flagged: number;
}

interface Evaluation extends ModelReport {
  test: Scores & { rows: number; auc_interval: Point };
  base_rate: { probability: number; log_loss: number; accuracy: number };
  warnings: string[];
  rows_trained_on: NullableNumber;
  replication: { verdict: Verdict; summary: string } | null;
  comparison: { version: number; test: Scores; better: "model" | "against" | null; summary: string } | null;
}

interface Explanation {
  base: number;
  effects: Record<string, number>;
}

interface DataSummary {
  label_column?: string;
  rows?: number;
  positive_rows?: number;
  rows_dropped?: number;
  dropped?: Record<string, number>;
  columns_left_out?: Record<string, string>;
  doubtful_times?: Record<string, number>;
  places?: { name: string; town: string; latitude: number; longitude: number; rows: number }[];
}

interface Recipe {
  name: "natal" | "event";
  groups: string[];
  houses: string;
  zodiac?: string;
  birth_times?: "known" | "unknown";
}

interface ModelInput {
  name: string;
  kind: "number" | "angle" | "category" | "timestamp" | "duration";
  categories: string[];
  may_be_empty?: boolean;
}

interface ValidVersion {
  version: number;
  created: string;
  dims: number[];
  inputs: ModelInput[];
  recipe: Recipe | null;
  usual?: { ranges: Record<string, Point> } | null;
  settings: Record<string, any>;
  labels: [Label, Label];
  report: ModelReport;
  held_back?: string;
  time_features?: string[];
  error?: undefined;
}

type Version = ValidVersion | { version: number; error: string; report?: undefined };

interface Model {
  name: string;
  live: number | null;
  total: number;
  error: string | null;
  versions: Version[];
}

interface PreviewColumn {
  name: string;
  role:
    | "label"
    | "birth"
    | "number"
    | "angle"
    | "category"
    | "timestamp"
    | "duration"
    | "group"
    | "weight"
    | "covariate"
    | "split_by"
    | "by"
    | "unused";
  note: string | null;
  values: { value: string; rows: number }[] | null;
}

interface Preview {
  file: { name: string; format?: string; sheet?: string };
  row_count: number;
  takes: "births" | "events" | "features" | "study" | null;
  read_as: "births" | "table" | "ambiguous" | null;
  label: string | null;
  is_label_suggested: boolean;
  positive_label: Label | null;
  model: string;
  columns: PreviewColumn[];
  rows: { row: number; cells: string[]; utc: string | null }[];
  fault: ProblemDocument | null;
}

interface Prediction {
  version: number;
  probabilities: number[];
  labels: Label[];
  caveat?: string;
  unusual?: UnusualValue[];
}

interface Period {
  start: string;
  end: string;
}

interface Forecast {
  model: string;
  periods: Period[];
  probabilities: number[][];
  baseline: number[][];
  conditional: boolean;
  verdict?: Verdict;
  caveat?: string;
  unusual?: UnusualValue[];
  doubtful_times?: Record<string, number>;
}

/** A forecast's version, and its request without the dates. `chartRequest` also lacks the model's own columns. */
interface ForecastContext {
  version: ValidVersion;
  birthDate: string;
  request: object;
  chartRequest: object;
}

interface Survival {
  people: number;
  events: number;
  person_years: number;
  chart_effects: { name: string; hazard_ratio: number }[];
  test:
    | (Record<"model" | "baseline" | "age_only", { integrated_brier: number; concordance: number }> & {
        people: number;
        horizon_days: number;
        calibration: { predicted: number[]; observed: number[]; people: number[] };
      })
    | null;
}

interface UnusualValue {
  column: string;
  value: Label;
  usual?: Point;
}

interface Chart {
  utc: string;
  bodies: Record<string, { longitude: number; speed: number; house: number }>;
  ascendant: number;
  midheaven: number;
  cusps: number[];
  doubt?: string;
}

interface Place {
  name: string;
  region: string;
  latitude: number;
  longitude: number;
  population: number;
}

interface Schema {
  type?: string;
  enum?: string[];
  const?: string;
  items?: Schema;
  maxItems?: number;
  minimum?: number;
  exclusiveMinimum?: number;
  maximum?: number;
  anyOf?: Schema[];
  "x-default"?: unknown;
  description?: string;
}
