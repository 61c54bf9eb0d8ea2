//! Joins CUPTI's records of finished work to the calls that launched it.

use std::ffi::CStr;
use std::sync::{LazyLock, Mutex};

use emberline_capture::SpanKind;
use emberline_channel::{Loss, Message, Origin, Place, Work};
use emberline_counters::cupti::activity::{self, Activity, What};
use foldhash::HashMap;

use super::exact::joining;
use super::{Handle, TRACER, device, graphs, launches};
use crate::gpu::{self, lock};
use crate::thread::own_work;

/// CUPTI gives a buffer back only when all the work in it has finished, so they are small.
const BUFFER_WORDS: usize = 32 << 10;

pub type Request = extern "C" fn(&mut *mut u8, &mut usize, &mut usize);
pub type Complete = unsafe extern "C" fn(Handle, u32, *mut u8, usize, usize);

/// What the recorder's ids stand for.
#[derive(Default)]
struct Names {
    paths: HashMap<(What, u32), u32>,
    queues: HashMap<activity::Place, u32>,
}

static NAMES: LazyLock<Mutex<Names>> = LazyLock::new(Mutex::default);

pub extern "C" fn request(buffer: &mut *mut u8, size: &mut usize, most_records: &mut usize) {
    (*buffer, *size, *most_records) =
        (Box::into_raw(Box::<[u64]>::new_uninit_slice(BUFFER_WORDS)).cast(), 8 * BUFFER_WORDS, 0);
}

pub unsafe extern "C" fn complete(_: Handle, _: u32, buffer: *mut u8, _: usize, used: usize) {
    own_work(|| {
        let (tracer, mut record, mut activities) = (TRACER.get()?, std::ptr::null(), Vec::new());
        // SAFETY: the buffer is one of ours, which CUPTI has filled and given back.
        unsafe {
            while (tracer.cupti.cuptiActivityGetNextRecord)(buffer, used, &mut record) == 0 {
                activities.extend(activity::decode(record));
            }
            drop(Box::from_raw(buffer.cast::<[std::mem::MaybeUninit<u64>; BUFFER_WORDS]>()));
        }
        report(&activities);
        Some(())
    });
}

fn report(activities: &[Activity]) {
    let found = launches::arrive(activities);
    let names = &mut *lock(&NAMES);
    for (activity, launch) in activities.iter().zip(found) {
        let (is_counted, is_replayed) =
            launch.map_or((false, false), |launch| (launch.is_counted, launch.is_replayed));
        let [start, end] = activity.times;
        if end == 0 && !is_replayed {
            continue;
        }
        let (mut origin, issued) = launch
            .map_or((Origin { tid: std::process::id(), ..Origin::default() }, 0), |launch| {
                (launch.origin, launch.time)
            });
        if let Some(&mut captured) = (activity.graph_node != 0)
            .then(|| lock(&graphs::NODES))
            .as_mut()
            .and_then(|nodes| nodes.get(&activity.graph_node))
        {
            (origin.stack, origin.on_behalf_of) = (captured.stack, captured.on_behalf_of);
        }
        match names.of(activity) {
            Some((queue, path)) if is_replayed || (start != 0 && start <= end) => {
                let (place, work) = (
                    Place::Queue(queue),
                    Work { start, end, path, origin, nested: 0, issued, amount: activity.bytes },
                );
                if !is_replayed {
                    gpu::send(&Message::Work { place, work });
                }
                if is_counted {
                    joining::add_work(activity.correlation, place, work);
                }
            }
            _ => gpu::count_loss(Loss::InvalidTimestamps, 1),
        }
    }
}

impl Names {
    /// The queue and the path of some work.
    fn of(&mut self, activity: &Activity) -> Option<(u32, u32)> {
        let &(device, ref about) = device(activity.place.device)?;
        let queue = *self
            .queues
            .entry(activity.place)
            .or_insert_with(|| gpu::queue(device, &format!("stream {}", activity.place.stream)));
        let path =
            *self.paths.entry((activity.what, device)).or_insert_with(|| match activity.what {
                What::Copy(name) => gpu::path(0, SpanKind::Copy, name.into(), None),
                What::Kernel(shape) => {
                    let name = if shape.name == 0 {
                        c"kernel"
                    } else {
                        // SAFETY: the name is a C string that CUPTI keeps.
                        unsafe { CStr::from_ptr(shape.name as _) }
                    };
                    gpu::path(
                        0,
                        SpanKind::Kernel,
                        name.to_string_lossy().into_owned().into(),
                        Some(shape.launch(Some(about.multiprocessor))),
                    )
                }
            });
        Some((queue, path))
    }
}
