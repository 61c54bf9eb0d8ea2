//! Frames as a Chrome trace, which Perfetto and Emberline open.

use std::io::{self, Write};

use serde_json::json;

use crate::Frame;

/// The tracks that every trace has. Those of the queues follow.
const FRAMES: usize = 1;

/// Writes frames as they come. The file can be read even if the program never closes it.
pub struct TraceFile<W: Write> {
    output: W,
    queues: Vec<ash::vk::Queue>,
}

impl<W: Write> TraceFile<W> {
    /// Begins a trace.
    pub fn new(mut output: W) -> io::Result<Self> {
        write!(
            output,
            "[{}",
            json!({ "ph": "M", "name": "process_name", "pid": 1, "args": { "name": "GPU" } })
        )?;
        let mut trace = Self { output, queues: Vec::new() };
        trace.name_track(FRAMES, "GPU frames")?;
        Ok(trace)
    }

    /// Adds a slice for `frame` with its intervals beneath it, its ranges on their queues' tracks,
    /// and its span and busy time as counters.
    pub fn add(&mut self, frame: &Frame) -> io::Result<()> {
        let Some((start, end)) = frame.extent() else { return Ok(()) };
        self.slice(
            FRAMES,
            &format!("frame {}", frame.number),
            (start, end),
            json!({ "frame": frame.number }),
        )?;
        for interval in frame.intervals() {
            self.slice(
                FRAMES,
                &interval.names.join(", "),
                (interval.start, interval.end),
                json!({}),
            )?;
        }
        for range in &frame.ranges {
            let known = self.queues.iter().position(|&queue| queue == range.queue);
            let number = known.unwrap_or(self.queues.len());
            if known.is_none() {
                self.queues.push(range.queue);
                self.name_track(FRAMES + 1 + number, &format!("queue {number}"))?;
            }
            self.slice(FRAMES + 1 + number, &range.name, (range.start, range.end), json!({}))?;
        }
        for (name, value) in [("GPU span ns", frame.span()), ("GPU busy ns", frame.busy())] {
            write!(
                self.output,
                ",\n{{\"ph\":\"C\",\"name\":\"{name}\",\"pid\":1,\"ts\":{},\"args\":{{\"value\":{value}}}}}",
                Micros(start)
            )?;
        }
        Ok(())
    }

    /// Ends the trace, and gives the output back.
    pub fn finish(mut self) -> io::Result<W> {
        self.output.write_all(b"]\n").and_then(|()| self.output.flush()).map(|()| self.output)
    }

    fn name_track(&mut self, track: usize, name: &str) -> io::Result<()> {
        write!(
            self.output,
            ",\n{}",
            json!({ "ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": { "name": name } })
        )
    }

    fn slice(
        &mut self,
        track: usize,
        name: &str,
        (start, end): (u64, u64),
        arguments: serde_json::Value,
    ) -> io::Result<()> {
        let (name, start, length) = (json!(name), Micros(start), Micros(end - start));
        write!(
            self.output,
            ",\n{{\"ph\":\"X\",\"name\":{name},\"pid\":1,\"tid\":{track},\"ts\":{start},\"dur\":{length},\"args\":{arguments}}}"
        )
    }
}

/// Nanoseconds as exact microseconds.
struct Micros(u64);

impl std::fmt::Display for Micros {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}
