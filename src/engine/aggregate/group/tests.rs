//! Compares an aggregator that takes a join's changes one by one with one that takes them in groups.

use std::collections::BTreeMap;
use std::fmt::Debug;

use fastrand::Rng;

use crate::engine::change::sink::StreamingSink;
use crate::engine::change::{Change, Multiplicity, Pair, Prediction};
use crate::engine::detector::sufficient_stats::SufficientStats;
use crate::engine::labels::false_negative_weights::{FalseNegativeWeights, Step};
use crate::engine::test_support::{START_TIME, create_pair, create_prediction, create_time, parse_specs};
use crate::engine::{Aggregator, ChangeEncoder, ChangeSink, ModelAggregator, SegmentKey, ViewScope};
use crate::types::event::BatchModel;
use crate::types::score::Score;
use crate::util::time::{DAY, HOUR, MINUTE, Millis, SECOND};

const SETTINGS: &str = "segments = ['country']\nwindows = ['5m', '1h', '10m offset 1m', 'last 50']";

/// An owned [`Change`] of a prediction or a pair.
type CaseChange = (Prediction, Option<Pair>, Multiplicity);

/// The aggregators of one comparison.
struct Harness {
    /// Applies each change at once.
    single: Aggregator,
    /// Takes the batches of a [`ChangeEncoder`], as a replica does.
    grouped: Aggregator,
    /// Is the sink of the changes, as in a single daemon.
    local: Aggregator,
    /// The number of records that the grouped aggregator has applied.
    record_count: usize,
}

impl Harness {
    fn new() -> Self {
        let [single, grouped, local] = [(); 3].map(|()| Aggregator::new(parse_specs(SETTINGS), create_time(HOUR)));
        Self { single, grouped, local, record_count: 0 }
    }

    /// Applies the changes that `emit_changes` passes to its argument as one input.
    fn apply_input(&mut self, emit_changes: impl Fn(&mut dyn FnMut(Change))) {
        let spec = self.single.models["m"].stats.spec.clone();
        let values = vec![vec!["v1".into(), "v2".into()], vec!["KR".into(), "DE".into()]];
        let batch_model = BatchModel { name: "m".into(), segments: values };
        let mut encoder = ChangeEncoder::default();
        encoder.open_model("m", &spec);
        encoder.intern_segments(0, &batch_model);
        for aggregator in [&mut self.single, &mut self.grouped, &mut self.local] {
            aggregator.intern_segments(0, &batch_model);
        }
        emit_changes(&mut |change| {
            self.single.models[0].apply_change(change);
            encoder.apply_change(0, change);
            self.local.apply_change(0, change);
        });
        self.local.flush_model(0);
        self.single.flush_model(0);
        let batches = encoder.take_batches();
        self.record_count += batches.iter().map(|batch| batch.changes.records.len()).sum::<usize>();
        self.grouped.apply_batches(&batches).unwrap();
    }

    fn apply_case_changes(&mut self, changes: &[CaseChange]) {
        self.apply_input(|emit| {
            for (prediction, pair, multiplicity) in changes {
                emit(match pair {
                    Some(pair) => Change::Pair(prediction, *pair, *multiplicity),
                    None => Change::Prediction(prediction, *multiplicity),
                });
            }
        });
    }

    fn configure_models(&mut self, configure: impl Fn(&mut ModelAggregator)) {
        for aggregator in [&mut self.single, &mut self.grouped, &mut self.local] {
            configure(&mut aggregator.models[0]);
        }
    }

    #[track_caller]
    fn assert_same_aggregates(&self) {
        let [expected, grouped, local] = [&self.single, &self.grouped, &self.local].map(describe_aggregates);
        for (name, description) in expected {
            for (aggregator_name, actual) in [("grouped", &grouped[name]), ("local", &local[name])] {
                let difference = description.lines().zip(actual.lines()).find(|(left, right)| left != right);
                assert!(description == *actual, "{name} differs in {aggregator_name}: {difference:?}");
            }
        }
    }
}

fn format_sorted<T: Debug>(items: impl IntoIterator<Item = T>) -> String {
    let mut lines = Vec::from_iter(items.into_iter().map(|item| format!("{item:?}")));
    lines.sort();
    lines.join("\n")
}

/// By name, the contents of each aggregate that do not depend on the order of additions.
fn describe_aggregates(aggregator: &Aggregator) -> BTreeMap<&'static str, String> {
    let model = &aggregator.models[0];
    let ModelAggregator { stats, detector, .. } = model;
    let now = aggregator.time.now;
    let snapshots = model.windows.iter().map(|window| window.take_snapshot(now, true, None, &stats.spec));
    let windows = snapshots.enumerate().map(|(index, snapshot)| {
        let sums = &snapshot.aggregate;
        let matrices = [&sums.weights, &sums.non_unit_squared_weights, &sums.segments].into_iter();
        let matrices = matrices.chain(snapshot.buckets.iter().map(|bucket| &bucket.aggregate.weights));
        (index, Vec::from_iter(matrices.map(|matrix| format_sorted(&matrix.0))), format_sorted(&sums.scores.bins))
    });
    let view = aggregator.create_views(&aggregator.time, ViewScope::All).remove(0);
    let recent_scores = model.recent_scores.iter().flat_map(|window| &window.buckets);
    let coverage = stats.coverage.compute_compacted_buckets().into_iter().map(|(key, counts)| {
        (key, counts.first, counts.last, counts.predicted, counts.labelled, counts.excess.map(|sums| sums.labelled))
    });
    let versions = stats
        .versions
        .0
        .iter()
        .map(|(code, version)| (code, version.first_prediction_time, format_sorted(&version.pairs.bins)));
    let mut history = BTreeMap::new();
    for (key, points) in &model.history.buffer.series {
        points.iter().for_each(|point| *history.entry((key, point.time)).or_insert(0) += point.value);
    }
    // Only the buckets of the last minute have the same width in any order.
    let prediction_counts = stats.prediction_counts.series.iter().map(|(key, series)| {
        let recent = series.buckets.iter().filter(|bucket| bucket.0 + 50 > stats.prediction_counts.newest_second);
        (key, Vec::from_iter(recent), series.buckets.iter().map(|bucket| bucket.1).sum::<i32>())
    });
    let timelines = detector.classes.iter().enumerate().flat_map(|(class, state)| {
        let alarms = state.segments.iter().chain([(&SegmentKey::OVERALL, &state.overall)]);
        alarms.map(move |(segment, alarm)| {
            let buckets = &alarm.timeline.buckets;
            assert!(buckets.is_sorted_by(|older, newer| older.last_time < newer.first_time));
            let halves = [Millis::MIN..START_TIME, START_TIME..Millis::MAX];
            let sums: [SufficientStats; 2] = halves.map(|times| alarm.timeline.sum_range(times.start, times.end));
            (class, segment, sums, buckets.last().map(|bucket| bucket.last_time))
        })
    });
    let maturities = detector.classes.iter().map(|class| &class.label_maturity).map(|maturity| {
        [&maturity.true_positives, &maturity.false_negatives].map(|labels| (&labels.delays, labels.last_arrival_time))
    });
    let delays = stats.delays.classes.iter().map(|class| (&class.true_positives, &class.false_positives));
    let mut sample = BTreeMap::new();
    for case in model.case_sample.classes.iter().flat_map(|class| class.list_cases()) {
        *sample.entry((case.time, case.key)).or_insert(0) += case.count;
    }
    BTreeMap::from([
        ("counters", format!("{:?}", view.counters)),
        ("windows", format_sorted(windows)),
        ("recent_scores", format_sorted(recent_scores.map(|(index, sums)| (index, format_sorted(&sums.scores.bins))))),
        ("pair_totals", format!("{:?}", model.pair_totals.each_ref().map(|totals| format_sorted(&totals.0)))),
        ("coverage", format_sorted(coverage)),
        ("versions", format_sorted(versions)),
        ("history", format_sorted(history)),
        ("prediction_counts", format_sorted(prediction_counts)),
        ("prediction_arrivals", format!("{:?}", model.prediction_arrivals)),
        ("timelines", format_sorted(timelines)),
        ("detector", format!("{:?}", (detector.unlabelled_count, detector.last_observation_time))),
        ("label_maturity", format_sorted(maturities)),
        ("delays", format_sorted(delays)),
        ("sample", format_sorted(sample)),
    ])
}

/// Returns the changes of `count` labelled predictions in ascending order of time, from `start_time` on.
fn generate_changes(rng: &mut Rng, start_time: Millis, max_gap: Millis, count: usize) -> Vec<CaseChange> {
    let mut time = start_time;
    let mut changes = Vec::new();
    for _ in 0..count {
        time += rng.i64(0..=max_gap);
        let mut prediction = create_prediction(time, rng.u16(..2));
        prediction.score = if rng.u8(..50) == 0 { Score::AMBIGUOUS } else { Score::new(rng.f64()) };
        prediction.weight = [1.0, 1.0, 1.0, 2.5][rng.usize(..4)];
        prediction.segments[..2].copy_from_slice(&[rng.u16(..2), rng.u16(1..3)]);
        let delay = [0, 0, 40, rng.i64(0..MINUTE)][rng.usize(..4)];
        let pair = Pair { defaulted: rng.u8(..10) == 0, ..create_pair(time + delay, rng.u16(..2)) };
        changes.extend([(prediction, None, Multiplicity::ADD), (prediction, Some(pair), Multiplicity::ADD)]);
        if rng.u8(..20) == 0 {
            let correction = create_pair(time + MINUTE, 1 - pair.actual);
            changes.push((prediction, Some(pair), Multiplicity::RETRACT));
            changes.push((prediction, Some(correction), Multiplicity::ADD));
        }
    }
    changes
}

#[test]
fn groups_have_the_effect_of_their_changes() {
    // The periods span a timeline's grid cell, the windows' buckets, and many cases per second.
    let periods = [(-10 * SECOND, 100), (40 * MINUTE, 3 * SECOND), (59 * MINUTE, 20)];
    for seed in 0..4 {
        let mut rng = Rng::with_seed(seed);
        let mut harness = Harness::new();
        let mut change_count = 0;
        for (offset, max_gap) in periods {
            let changes = generate_changes(&mut rng, START_TIME + offset, max_gap, 500);
            change_count += changes.len();
            harness.apply_case_changes(&changes);
            harness.assert_same_aggregates();
        }
        assert!(harness.record_count * 3 < change_count, "{} records", harness.record_count);
    }
}

#[test]
fn groups_respect_the_start_times_of_a_migrated_state_and_the_weights_of_false_negatives() {
    let mut harness = Harness::new();
    harness.configure_models(|model| {
        model.stats.coverage.start_after(Some(START_TIME + 300), &model.stats.spec);
        model.history.min_outcome_time = START_TIME + 600;
        model.reweighting_label_count = i64::MAX;
        let steps = [(Millis::MIN, 2.0), (START_TIME + 900, 8.0)];
        let steps = steps.map(|(start, factor)| Step { start, factors: vec![factor; 2] }).into();
        model.detector.miss_weights = FalseNegativeWeights { steps };
    });
    harness.apply_case_changes(&generate_changes(&mut Rng::with_seed(1), START_TIME, 5, 600));
    harness.assert_same_aggregates();
}

#[test]
fn a_local_aggregator_stops_combining_for_a_while_if_the_changes_differ() {
    let mut harness = Harness::new();
    let mut apply_predictions = |count: i32, get_value: fn(i32) -> f64| {
        let create_prediction = |index| Prediction { value: get_value(index), ..create_prediction(START_TIME, 1) };
        let changes = (0..count).map(|index| (create_prediction(index), None, Multiplicity::ADD));
        harness.apply_case_changes(&Vec::from_iter(changes));
        harness.assert_same_aggregates();
        harness.local.models[0].combiner_backoff
    };
    assert_eq!(apply_predictions(100, |_| 0.0), 0);
    assert_eq!(apply_predictions(100, f64::from), 100 * super::BACKOFF_FACTOR);
    assert_eq!(apply_predictions(101 * super::BACKOFF_FACTOR as i32, |_| 0.0), 0);
}

#[test]
fn old_times_and_long_delays_survive_encoding() {
    let mut harness = Harness::new();
    let create_change = |index: Millis| {
        let time = START_TIME - index * 3 * DAY;
        (create_prediction(time, 1), Some(create_pair(START_TIME - index, 1)), Multiplicity::ADD)
    };
    harness.apply_case_changes(&Vec::from_iter((0..60).rev().map(create_change)));
    harness.assert_same_aggregates();
    assert!(harness.record_count < 30, "{} records", harness.record_count);
}

#[test]
fn only_the_events_after_the_last_explicit_pair_count_as_consecutively_unmatched() {
    let mut harness = Harness::new();
    let prediction = create_prediction(START_TIME, 1);
    let unmatched = [Change::Prediction(&prediction, Multiplicity::ADD), Change::PendingOutcome(1, Multiplicity::ADD)];
    let pair = [Change::Pair(&prediction, create_pair(START_TIME, 1), Multiplicity::ADD)];
    let changes = [pair.repeat(5), unmatched.repeat(9), pair.repeat(5), unmatched.repeat(7)].concat();
    harness.apply_input(|emit| changes.iter().for_each(|&change| emit(change)));
    harness.assert_same_aggregates();
    assert_eq!(harness.grouped.models[0].stats.counters.consecutive_unmatched_predictions, 7);
}

#[test]
fn no_alarm_is_evaluated_between_the_batches_of_one_input() {
    let mut harness = Harness::new();
    // Every fifth case is a false negative. Their groups come first, and fill more than one batch.
    let create_pairs = |indexes: std::ops::Range<Millis>| {
        Vec::from_iter(indexes.map(|index| {
            let time = START_TIME + index * 10;
            (create_prediction(time, u16::from(index % 5 != 0)), Some(create_pair(time, 1)), Multiplicity::ADD)
        }))
    };
    harness.apply_case_changes(&create_pairs(1..2000));
    harness.apply_case_changes(&create_pairs(2000..200_000));
    let alarm = &harness.grouped.models[0].detector.classes[1].overall;
    assert!(alarm.episodes.is_empty() && alarm.dip.is_none());
    assert_eq!(alarm.timeline.sum_range(Millis::MIN, Millis::MAX).false_negatives, 39_999.0);
}
