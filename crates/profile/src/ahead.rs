//! Decodes blocks on other threads, ahead of a reader that needs them in order.

use std::sync::mpsc::channel;

use emberline_capture::{Block, Row};

/// Fewer blocks are not worth a thread.
const FEW: usize = 8;
/// More would only wait for the reader.
const MOST_THREADS: usize = 4;

/// Visits the rows of each of `blocks`.
///
/// The threads are not rayon's, since the caller may be filling a cell that another of its tasks waits for.
pub(crate) fn visit_blocks<R: Row>(blocks: &[&Block<R>], mut visit: impl FnMut(&[R])) {
    if blocks.len() < FEW {
        let mut rows = Vec::new();
        return blocks.iter().for_each(|block| {
            block.decode_into(&mut rows);
            visit(&rows);
        });
    }
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get() + 1);
    let threads = threads.min(MOST_THREADS);
    std::thread::scope(|scope| {
        let start = |first| {
            let ((give, full), (give_back, spent)) = (channel(), channel());
            scope.spawn(move || {
                blocks.iter().skip(first).step_by(threads).try_fold(
                    Vec::new(),
                    |mut rows, block| {
                        block.decode_into(&mut rows);
                        give.send(rows).ok()?;
                        spent.recv().ok()
                    },
                )
            });
            (full, give_back)
        };
        let decoders: Vec<_> = (0..threads).map(start).collect();
        for (full, give_back) in decoders.iter().cycle() {
            let Ok(rows) = full.recv() else { break };
            visit(&rows);
            _ = give_back.send(rows);
        }
    });
}
