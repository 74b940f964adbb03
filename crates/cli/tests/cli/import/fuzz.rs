//! Seeded damage to real manifests. `FUZZ_CASES` runs more of it.

use fastrand::Rng;

use super::{CAPK, KUBERMATIC};
use crate::harness::berth;

const VALUES: [&str; 18] = [
    "",
    "null",
    "[]",
    "{}",
    "[{}]",
    "[null]",
    "[[1]]",
    "{a: {b: 1}}",
    "-1",
    "99999999999999999999",
    "1e400",
    "true",
    "${X}",
    "${X:=",
    "'${}'",
    "\"\\e[2Jé\"",
    "http://u:p@",
    "*nowhere",
];

fn damage(text: &str, rng: &mut Rng) -> String {
    let mut lines: Vec<String> = text.lines().map(Into::into).collect();
    let indent = |line: &str| line.len() - line.trim_start().len();
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..lines.len());
        // A field goes with all that is nested in it, so that most cases are still YAML.
        let end = (at + 1..lines.len()).find(|&next| indent(&lines[next]) <= indent(&lines[at])).unwrap_or(lines.len());
        let key = lines[at].split_once(':').map(|(key, _)| key.to_owned()).filter(|_| rng.u8(..4) > 0);
        lines.splice(
            at..end,
            [key.map_or(String::new(), |key| format!("{key}: {}", VALUES[rng.usize(..VALUES.len())]))],
        );
    }
    lines.join("\n")
}

#[test]
fn damaged_manifests_are_converted_for_good_or_refused_with_their_place() {
    let cases = std::env::var("FUZZ_CASES").map_or(100, |cases| cases.parse().unwrap());
    let mut converted = 0;
    for seed in 0..cases {
        let input = damage([CAPK, KUBERMATIC][seed as usize % 2], &mut Rng::with_seed(seed));
        let run = berth("import", &input);
        assert!(!run.stdout.contains('\x1b') && !run.stderr.contains('\x1b'), "seed {seed}");
        if run.status == 0 {
            converted += 1;
            assert_eq!(berth("import", &run.stdout).stdout, run.stdout, "seed {seed}");
        } else {
            assert!(
                run.status == 2 && run.stdout.is_empty() && run.stderr.contains("<stdin>:"),
                "seed {seed}: {run:#?}"
            );
        }
    }
    assert!(converted > cases / 4, "only {converted} cases reached the converters");
}
