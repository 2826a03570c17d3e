//! Keeps the original text of prediction ids for `--errors`, since the engine stores only their hashes.

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::engine::ModelView;
use crate::types::event::{Event, EventBatch, IdHash, IdTexts, NO_CLASS};

/// The ids of all predictions. Any thread may add to it.
#[derive(Default)]
pub(super) struct IdTextStore {
    batches: Mutex<Vec<BatchIds>>,
}

/// The hashes and the texts of one batch's ids, in the same order.
#[derive(Default)]
struct BatchIds {
    hashes: Vec<IdHash>,
    texts: IdTexts,
}

impl IdTextStore {
    /// Stores the ids of the predictions in `batch`. Does nothing if the decoder retained no id text.
    pub(super) fn add_batch(&self, batch: &EventBatch) {
        let mut ids = BatchIds::default();
        for (index, event) in batch.events.iter().enumerate() {
            let Some(text) = batch.ids.get(index) else { break };
            if event.predicted != NO_CLASS && event.has_flag(Event::HAS_ID) {
                ids.hashes.push(event.id);
                ids.texts.push(text);
            }
        }
        if !ids.hashes.is_empty() {
            self.batches.lock().push(ids);
        }
    }

    /// Sets `id_text` in each misclassification of `models`. It is empty for a case without an id.
    pub(super) fn restore_id_texts(&self, models: &mut [ModelView]) {
        let batches = self.batches.lock();
        let mut texts_by_hash: HashMap<IdHash, &str> =
            models.iter().flat_map(|model| &model.misclassifications).filter_map(|case| Some((case.id?, ""))).collect();
        for ids in batches.iter() {
            for (index, hash) in ids.hashes.iter().enumerate() {
                if let Some(text) = texts_by_hash.get_mut(hash) {
                    *text = ids.texts.get(index).unwrap_or_default();
                }
            }
        }
        for case in models.iter_mut().flat_map(|model| &mut model.misclassifications) {
            case.id_text = case.id.map_or("", |id| texts_by_hash[&id]).into();
        }
    }
}
