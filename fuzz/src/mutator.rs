//! Mutates JSON as a tree, grafting in members from the target's seeds.

use std::fs;
use std::sync::OnceLock;

use fastrand::Rng;
use libfuzzer_sys::fuzzer_mutate;
use serde_json::Value;

/// Values at the edges of what the formats allow.
const EDGES: &str = r#"[
    null, true, false, [], {}, [[]], [""], 0, -1, -0.0, 1, 2, 0.5, 1.0, 255, 256, 65536, 4294967296,
    1799999994.999, 1799999995, 1800000005, 1800000005.001, 1800000000000, 253402300799999,
    9007199254740992, 9007199254740993, 9223372036854775807, 18446744073709551615, 1e21, 1e308, 5e-324,
    "", " ", "*", "/", "/*", "..", "/../", "%2e%2e", "%", "%E8%8B%A5", "\u001b[2J", "\n", "\u0000", "\u202e",
    "若兰 🌸", "0s", "1ns", "500000000000years", "inform", "request", "execute", "override",
    "yilan", "ruolan", "axuan", "owner", "mingde", "exec", "ruolan-next", "newcomer",
    "$serde_json::private::RawValue"
]"#;

/// Declares the mutator of the target that it is written in.
#[macro_export]
macro_rules! json_mutator {
    () => {
        libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
            $crate::mutator::mutate(env!("CARGO_BIN_NAME"), data, size, most, seed)
        });
    };
}

/// Changes one place in the JSON. Now and then, and for other input, it leaves the bytes to libFuzzer.
pub fn mutate(target: &str, data: &mut [u8], size: usize, most: usize, seed: u32) -> usize {
    static DONORS: OnceLock<Donors> = OnceLock::new();
    let mut rng = Rng::with_seed(seed.into());
    if let Ok(mut tree) = serde_json::from_slice::<Value>(&data[..size])
        && rng.u8(..8) > 0
    {
        let mut places = Vec::new();
        walk(&tree, "", "", &mut |pointer, name, _| {
            places.push((pointer.to_owned(), name.to_owned()))
        });
        let (pointer, name) = &places[rng.usize(..places.len())];
        let donors = DONORS.get_or_init(|| Donors::read(target));
        donors.change(tree.pointer_mut(pointer).unwrap(), name, &mut rng);
        let text = tree.to_string();
        if text.len() <= most {
            data[..text.len()].copy_from_slice(text.as_bytes());
            return text.len();
        }
    }
    fuzzer_mutate(data, size, most)
}

/// Visits every value with its JSON pointer and its name. An item of the list `a` is named `a[]`.
pub fn walk(value: &Value, pointer: &str, name: &str, visit: &mut impl FnMut(&str, &str, &Value)) {
    visit(pointer, name, value);
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        walk(
            item,
            &format!("{pointer}/{index}"),
            &format!("{name}[]"),
            visit,
        );
    }
    for (name, member) in value.as_object().into_iter().flatten() {
        let escaped = name.replace('~', "~0").replace('/', "~1");
        walk(member, &format!("{pointer}/{escaped}"), name, visit);
    }
}

struct Donors {
    named: Vec<(String, Value)>,
    edges: Vec<Value>,
}

impl Donors {
    fn read(target: &str) -> Self {
        let mut named = Vec::new();
        for file in fs::read_dir(format!("{}/seeds/{target}", env!("CARGO_MANIFEST_DIR"))).unwrap()
        {
            if let Ok(seed) = serde_json::from_slice(&fs::read(file.unwrap().path()).unwrap()) {
                walk(&seed, "", "", &mut |_, name, value| {
                    named.push((name.to_owned(), value.clone()))
                });
            }
        }
        let edges = serde_json::from_str(EDGES).unwrap();
        Self { named, edges }
    }

    fn change(&self, value: &mut Value, name: &str, rng: &mut Rng) {
        let edge = &self.edges[rng.usize(..self.edges.len())];
        match (rng.u8(..8), value) {
            (0, value) => *value = edge.clone(),
            (1..=2, value) => *value = self.pick(name, rng),
            (3, Value::Array(items)) if !items.is_empty() => {
                drop(items.remove(rng.usize(..items.len())))
            }
            (4..=5, Value::Array(items)) if !items.is_empty() => {
                let copy = items[rng.usize(..items.len())].clone();
                items.insert(rng.usize(..=items.len()), copy);
            }
            (_, Value::Array(items)) => items.insert(
                rng.usize(..=items.len()),
                self.pick(&format!("{name}[]"), rng),
            ),
            (3, Value::Object(members)) if !members.is_empty() => {
                let name = members
                    .keys()
                    .nth(rng.usize(..members.len()))
                    .unwrap()
                    .clone();
                members.remove(&name);
            }
            (choice, Value::Object(members)) => {
                if let Value::Object(sibling) = self.pick(name, rng)
                    && let Some((name, value)) = rng.choice(&sibling)
                {
                    members.insert(name.clone(), if choice == 4 { edge } else { value }.clone());
                }
            }
            (3..=4, Value::String(text)) => text.push_str(edge.as_str().unwrap_or("-x")),
            (_, Value::String(text)) => {
                let (size, mut bytes) = (text.len(), std::mem::take(text).into_bytes());
                bytes.resize(size + 16, 0);
                let size = fuzzer_mutate(&mut bytes, size, size + 16);
                *text = String::from_utf8_lossy(&bytes[..size]).into();
            }
            (3..=6, Value::Number(number)) => {
                let step = rng.i64(-6..=6) * 10_i64.pow(rng.u32(..5));
                *number = number
                    .as_i64()
                    .unwrap_or_default()
                    .saturating_add(step)
                    .into();
            }
            (_, Value::Bool(flag)) => *flag = !*flag,
            (_, value) => *value = edge.clone(),
        }
    }

    /// A value that some seed has under `name`, or else any value.
    fn pick(&self, name: &str, rng: &mut Rng) -> Value {
        let alike: Vec<_> = self
            .named
            .iter()
            .filter(|(known, _)| known == name)
            .collect();
        let donor = rng.choice(alike).or_else(|| rng.choice(&self.named));
        donor.map(|(_, value)| value.clone()).unwrap_or_default()
    }
}
