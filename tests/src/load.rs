//! A client that writes through any node and reads each write back through another, while things go wrong.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use serde_json::{Value, json};

use crate::{Api, eventually};

const DEVICES: i64 = 16;
const READINGS_A_WRITE: i64 = 20;
const MOST_WRITES: i64 = 50_000;
/// Each device's readings spread over many buckets.
const SECONDS_APART: i64 = 601;

pub struct Load {
    stop: Arc<AtomicBool>,
    checked: Arc<AtomicUsize>,
    acknowledged: Arc<Mutex<Acknowledged>>,
    thread: JoinHandle<()>,
}

/// The numbers of the readings that were answered with 200.
#[derive(Clone)]
pub struct Acknowledged {
    name: String,
    numbers: Vec<i64>,
}

impl Load {
    /// Its devices are `NAME-0` and so on. Nodes that do not answer are passed over.
    pub fn start(name: &str, nodes: Vec<Api>, level: &'static str) -> Self {
        let (stop, checked) = (Arc::<AtomicBool>::default(), Arc::<AtomicUsize>::default());
        let (stopped, count, name) = (stop.clone(), checked.clone(), name.to_owned());
        let acknowledged = Arc::new(Mutex::new(Acknowledged { name: name.clone(), numbers: Vec::new() }));
        let noted = acknowledged.clone();
        let thread = std::thread::spawn(move || {
            let any_node = || &nodes[fastrand::usize(..nodes.len())];
            for write in (0..MOST_WRITES).take_while(|_| !stopped.load(Ordering::Relaxed)) {
                std::thread::sleep(Duration::from_millis(5));
                let written = write * READINGS_A_WRITE..(write + 1) * READINGS_A_WRITE;
                let reading = |n| json!({"device": format!("{name}-{}", n % DEVICES), "metric": "n", "time": time_of(n), "value": n});
                let body = json!({"readings": Value::from_iter(written.clone().map(reading))}).to_string();
                if any_node()
                    .try_call("POST", &format!("/v1/readings?consistency={level}"), &body)
                    .is_none_or(|(status, _)| status != 200)
                {
                    continue;
                }
                noted.lock().unwrap().numbers.extend(written.clone());
                let (newest, any) =
                    (written.end - 1, *fastrand::choice(&noted.lock().unwrap().numbers).unwrap());
                for (n, path) in
                    [(newest, "latest?".into()), (any, format!("readings?limit=1&from={}&", time_of(any)))]
                {
                    let path = format!("/v1/{path}device={name}-{}&consistency={level}", n % DEVICES);
                    if let Some((200, page)) = any_node().try_call("GET", &path, "") {
                        assert_eq!(
                            serde_json::from_slice::<Value>(&page).unwrap()["readings"][0]["value"],
                            n,
                            "{path}"
                        );
                        count.fetch_add(1, Ordering::Relaxed);
                    }
                }
            }
        });
        Self { stop, checked, acknowledged, thread }
    }

    /// Waits until some more writes have been read back.
    pub fn goes_on(&self) {
        let before = self.checked.load(Ordering::Relaxed);
        eventually("the load goes on", || {
            assert!(!self.thread.is_finished(), "the load has ended");
            self.checked.load(Ordering::Relaxed) > before + 60
        });
    }

    pub fn so_far(&self) -> Acknowledged {
        self.acknowledged.lock().unwrap().clone()
    }

    pub fn finish(self) -> Acknowledged {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.join().unwrap();
        self.acknowledged.lock().unwrap().clone()
    }
}

impl Acknowledged {
    pub fn count(&self) -> usize {
        self.numbers.len()
    }

    /// How many of them a node does not show at `level`.
    pub fn missing(&self, node: &Api, level: &str) -> usize {
        let path =
            |device| format!("/v1/readings?device={}-{device}&limit=100000&consistency={level}", self.name);
        let shown = BTreeSet::from_iter(
            (0..DEVICES)
                .flat_map(|device| node.readings(&path(device)))
                .map(|reading| reading["value"].as_i64()),
        );
        self.numbers.iter().filter(|&&n| !shown.contains(&Some(n))).count()
    }
}

fn time_of(number: i64) -> i64 {
    1_000_000_000 + number * SECONDS_APART
}
