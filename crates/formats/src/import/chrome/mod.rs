//! Chrome's trace event format, as a bare array or as an object, with torch.profiler's additions.

mod events;
mod fields;
mod json;
mod scan;
mod torch;

use std::io::Read;
use std::path::Path;

use emberline_capture::Run;
use events::Events;
use fields::Event;
use json::{Fault, Window};

use super::timeline::Timeline;
use super::{Cause, Import};

/// Whether text that begins so is JSON. Folded stacks may begin with `[unknown]`.
pub fn is_json(start: &str) -> bool {
    let mut marks = start.chars().filter(|character| !character.is_whitespace());
    matches!(
        (marks.next(), marks.next()),
        (Some('{'), Some('"' | '}') | None) | (Some('['), Some('{' | ']') | None)
    )
}

pub fn read(input: impl Read + Send, path: &Path) -> Result<Import, Cause> {
    std::thread::scope(|scope| {
        let (sender, blocks) = std::sync::mpsc::sync_channel(4);
        std::thread::Builder::new().spawn_scoped(scope, move || json::send_text(input, sender))?;
        let mut trace =
            Trace { path, window: Window::new(blocks), about: Default::default(), events: None };
        let result = trace.read();
        trace.finish(result)
    })
}

struct Trace<'a> {
    path: &'a Path,
    window: Window,
    about: torch::About,
    events: Option<Events>,
}

impl Trace<'_> {
    fn read(&mut self) -> Result<(), Fault> {
        if self.window.peek() == Some(b'[') {
            self.read_events()?;
        } else {
            self.window.step();
            while self.window.peek().ok_or(Fault::Cut)? != b'}' {
                let key =
                    self.window.scan(|scanner| Ok(fields::text(scanner.value()?).into_owned()))?;
                if self.window.peek() == Some(b'[') && key == "traceEvents" {
                    self.read_events()?;
                } else {
                    self.window
                        .scan(|scanner| scanner.value().map(|value| self.about.add(&key, value)))?;
                }
            }
            self.window.step();
        }
        self.window.peek().map_or(Ok(()), |_| Err(Fault::Invalid))
    }

    fn read_events(&mut self) -> Result<(), Fault> {
        let (window, host) = (&mut self.window, self.about.host.clone());
        let events = self.events.get_or_insert_with(|| {
            Events::new(Timeline::new(Import::new(self.path, Run { host, ..Run::default() })))
        });
        window.step();
        // After a bad event, any brace may begin the next good one.
        let mut is_lost = false;
        loop {
            let next = if is_lost { window.find(|byte| byte == b'{') } else { window.peek() };
            if next.ok_or(Fault::Cut)? == b']' {
                window.step();
                return Ok(());
            }
            match window.scan(|scanner| Ok(events.add(&Event::scan(scanner)?))) {
                Ok(is_event) => is_lost &= !is_event,
                Err(Fault::Invalid) if is_lost => {}
                Err(Fault::Invalid) => {
                    is_lost = true;
                    events.unreadable(format_args!(
                        "the JSON is invalid at byte {}",
                        window.position()
                    ));
                }
                Err(fault) => return Err(fault),
            }
        }
    }

    fn finish(self, result: Result<(), Fault>) -> Result<Import, Cause> {
        let at = self.window.position();
        let fault = match result {
            Ok(()) => None,
            Err(Fault::Cut) => Some(format!("the JSON is not closed, and ends at byte {at}")),
            Err(Fault::Invalid) => Some(format!("the JSON is invalid at byte {at}")),
            Err(Fault::TooLarge) => {
                return Err(Cause::invalid(format!(
                    "the value at byte {at} is larger than the limit of 256 MiB"
                )));
            }
        };
        let fault = self.window.error.map(|error| error.to_string()).or(fault);
        let Some(events) = self.events else {
            let fault = fault.map_or(String::new(), |fault| format!(" ({fault})"));
            return Err(Cause::invalid(format!(
                "it is JSON, but has no traceEvents as a Chrome trace does{fault}"
            )));
        };
        let mut timeline = events.finish();
        fault.into_iter().for_each(|fault| timeline.import.damaged(fault));
        self.about.describe(&mut timeline);
        timeline.finish()
    }
}
