//! The metrics that are computed from a window's confusion matrix.

use super::exposition::{ExpositionWriter, FamilyWriter, MetricLabel, to_sample_value};
use crate::engine::{ModelView, SegmentKey, SegmentView};
use crate::report::budget::MAX_DENSE_CLASSES;
use crate::stats::{CLASS_MEASURES, ConfusionMatrix, MATRIX_MEASURES};

/// The confusion matrix of one window of a model or of a segment, with the labels of its series.
struct LabelledMatrix<'a> {
    labels: Vec<MetricLabel<'a>>,
    model: &'a ModelView,
    matrix: ConfusionMatrix,
}

fn iter_labelled_matrices<'a>(
    model: &'a ModelView,
    segment: Option<&'a SegmentView>,
) -> impl Iterator<Item = LabelledMatrix<'a>> {
    model.windows.iter().map(move |window| {
        let mut labels = vec![("model", model.name.as_str()), ("window", &window.spec.name)];
        labels.extend(segment.into_iter().flat_map(SegmentView::labels));
        LabelledMatrix {
            labels,
            model,
            matrix: model.build_matrix(window, segment.map_or(SegmentKey::OVERALL, |segment| segment.key)),
        }
    })
}

/// Writes the confusion matrix and its measures for each window of each whole model.
pub(super) fn write_window_metrics(writer: &mut ExpositionWriter, models: &[ModelView]) {
    let matrices: Vec<LabelledMatrix> = models.iter().flat_map(|model| iter_labelled_matrices(model, None)).collect();
    write_matrices(writer, "", &matrices);
}

/// Writes the `segment_` families of the segments that are not omitted.
pub(super) fn write_segment_metrics(writer: &mut ExpositionWriter, models: &[ModelView]) {
    let segments: Vec<(&ModelView, SegmentView)> = models
        .iter()
        .flat_map(|model| model.list_segments().into_iter().map(move |segment| (model, segment)))
        .collect();
    let matrices: Vec<LabelledMatrix> =
        segments.iter().flat_map(|(model, segment)| iter_labelled_matrices(model, Some(segment))).collect();
    write_matrices(writer, "segment_", &matrices);
}

fn write_matrices(writer: &mut ExpositionWriter, prefix: &str, matrices: &[LabelledMatrix]) {
    let mut family = writer.begin_family(&format!("{prefix}confusion"), "Pairs in the cell, by weight.");
    for LabelledMatrix { labels, model, matrix } in matrices {
        write_cells(&mut family, labels, model, matrix);
    }
    drop(family);
    for measure in &CLASS_MEASURES {
        let mut family = writer.begin_family(&format!("{prefix}{}", measure.metric_name), measure.help);
        for LabelledMatrix { labels, model, matrix } in matrices {
            for (name, class) in model.spec.classes.iter().zip(matrix.iter_one_vs_rest()) {
                family.add_sample(labels, &[("class", name)], to_sample_value((measure.compute)(&class)));
            }
        }
    }
    for measure in &MATRIX_MEASURES {
        let mut family = writer.begin_family(&format!("{prefix}{}", measure.metric_name), measure.help);
        for LabelledMatrix { labels, matrix, .. } in matrices {
            family.add_sample(labels, &[], to_sample_value((measure.compute)(matrix)));
        }
    }
}

/// Writes one series per cell of `matrix`; with more than [`MAX_DENSE_CLASSES`] classes, only per non-empty cell.
pub(super) fn write_cells(
    family: &mut FamilyWriter,
    labels: &[MetricLabel],
    model: &ModelView,
    matrix: &ConfusionMatrix,
) {
    if !model.lists_confusion() {
        return;
    }
    let spec = &model.spec;
    let mut add_cell = |actual, predicted| {
        let cell = [("actual", spec.class_name(actual)), ("predicted", spec.class_name(predicted))];
        family.add_sample(labels, &cell, matrix.get(actual, predicted).to_f64());
    };
    if spec.classes.len() <= MAX_DENSE_CLASSES {
        for actual in spec.class_indexes() {
            for predicted in spec.class_indexes() {
                add_cell(actual, predicted);
            }
        }
    } else {
        for cell in matrix.cells() {
            add_cell(cell.actual, cell.predicted);
        }
    }
}
