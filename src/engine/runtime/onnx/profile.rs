//! The file that ONNX Runtime's profiler writes.

use std::{fs, path::Path, time::Duration};

/// One run of one node.
pub struct KernelTime {
    pub node: String,
    pub op: String,
    pub provider: String,
    pub time: Duration,
    /// How many runs of the session had ended before it.
    pub run: usize,
}

#[derive(serde::Deserialize)]
struct Event {
    name: String,
    #[serde(rename = "dur")]
    microseconds: u64,
    #[serde(default)]
    args: KernelFacts,
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct KernelFacts {
    op_name: String,
    provider: String,
}

pub fn read(path: &Path) -> Option<Vec<KernelTime>> {
    let events: Vec<Event> = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    let mut times = Vec::new();
    let mut ended_runs = 0;
    for Event { name, microseconds, args } in events {
        if name == "model_run" {
            ended_runs += 1;
        } else if let Some(node) = name.strip_suffix("_kernel_time") {
            times.push(KernelTime {
                node: node.into(),
                op: args.op_name,
                provider: args.provider,
                time: Duration::from_micros(microseconds),
                run: ended_runs,
            });
        }
    }
    Some(times)
}
