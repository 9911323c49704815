//! Memory is counted in tasks, and a large task counts as several. So one bound covers bytes too.

use tds_wire::record::Task;

const BYTES_PER_LOAD: usize = 4096;

pub(crate) fn load(task: &Task) -> usize {
    let texts = [&task.given_id, &task.domain, &task.reply_to, &task.user].map(String::len);
    let history = task.history.iter().map(|it| size_of_val(it) + it.worker.len() + it.error.len());
    let terms =
        task.terms.as_ref().map_or(0, |it| it.key.len() + it.unique.len() + it.checkpoint.len());
    let bytes =
        [task.body.len(), task.properties.len(), terms].into_iter().chain(texts).chain(history);
    1 + bytes.sum::<usize>() / BYTES_PER_LOAD
}
