//! The logging adaptor: one CSV line for each allocation, failure and free, in RMM's format.

use super::Lane;
use super::adaptors::Adaptor;
use super::tracker::Notices;
use crate::cuda::Stream;
use crate::memory::block::Block;
use crate::{Error, Kind, Result};
use parking_lot::Mutex;
use std::io::{self, BufWriter, Write};
use std::time::SystemTime;

pub enum Destination {
    File(String),
    StandardOutput,
    StandardError,
}

pub struct Logger {
    /// `None` once writing has failed: a full disk must not fail allocations.
    output: Mutex<Option<BufWriter<Box<dyn Write + Send>>>>,
    flush_each_line: bool,
}

impl Logger {
    pub fn new(destination: Destination, flush_each_line: bool) -> Result<Self> {
        let output: Box<dyn Write + Send> = match destination {
            Destination::File(path) => Box::new(std::fs::File::create(&path).map_err(|cause| {
                Error::new(
                    Kind::Resource,
                    format!("cannot write the allocation log {path}: {cause}"),
                )
            })?),
            Destination::StandardOutput => Box::new(io::stdout()),
            Destination::StandardError => Box::new(io::stderr()),
        };
        let logger = Self {
            output: Mutex::new(Some(BufWriter::new(output))),
            flush_each_line,
        };
        logger.write("Thread,Time,Action,Pointer,Size,Stream\n", true);
        Ok(logger)
    }

    fn write(&self, text: &str, flush: bool) {
        let mut output = self.output.lock();
        let Some(writer) = &mut *output else { return };
        let written = writer.write_all(text.as_bytes());
        if let Err(cause) = written.and_then(|()| if flush { writer.flush() } else { Ok(()) }) {
            tracing::error!("the allocation log ends here: {cause}");
            *output = None;
        }
    }

    fn record(&self, action: &str, address: usize, size: usize, stream: &Stream) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        // SAFETY: zeroes are a valid `tm`, and both arguments outlive the call.
        let (thread, time) = unsafe {
            let mut time: libc::tm = std::mem::zeroed();
            libc::localtime_r(&(now.as_secs() as libc::time_t), &mut time);
            (libc::syscall(libc::SYS_gettid), time)
        };
        let (hour, minute, second, micros) =
            (time.tm_hour, time.tm_min, time.tm_sec, now.subsec_micros());
        let time = format!("{hour:02}:{minute:02}:{second:02}.{micros:06}");
        let line = format!(
            "{thread},{time},{action},{address:#x},{size},{:#x}\n",
            stream.raw()
        );
        self.write(&line, self.flush_each_line);
    }
}

impl Adaptor for Logger {
    fn allocate(&self, size: usize, stream: &Stream, inner: &dyn Lane) -> Result<Block> {
        inner
            .allocate(size)
            .inspect(|block| self.record("allocate", block.address, size, stream))
            .inspect_err(|_| self.record("allocate failure", 0, size, stream))
    }

    fn uncharge(&self, address: usize, size: usize, stream: &Stream, _: &mut Notices) {
        self.record("free", address, size, stream);
    }

    fn close(&self) {
        self.write("", true);
    }
}
