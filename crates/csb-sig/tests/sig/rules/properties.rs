//! Seeded properties of the evaluator.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

/// The definition of `glob`, by backtracking.
fn matches(pattern: &[char], text: &[char]) -> bool {
    match (pattern, text) {
        (['*', rest @ ..], _) if matches(rest, text) => true,
        (['*', ..], [c, text @ ..]) => {
            !c.is_whitespace() && !c.is_control() && matches(pattern, text)
        }
        ([own, pattern @ ..], [c, text @ ..]) => own == c && matches(pattern, text),
        _ => pattern.is_empty() && text.is_empty(),
    }
}

fn word(most: usize) -> impl Strategy<Value = Vec<char>> {
    vec(select(Vec::from_iter("aaab订*** \n\0".chars())), 0..most)
}

fn constraints() -> impl Strategy<Value = Value> {
    let operators = select(vec![
        json!({}),
        json!({"max": 1}),
        json!({"min": 1, "optional": true}),
    ]);
    let action = select(vec![json!("a"), json!(["a", "b"]), json!("*")]);
    let rule = (action, btree_map(select(vec!["x", "y"]), operators, 0..2), any::<[bool; 2]>()).prop_map(
        |(action, args, [others, text])| json!({"action": action, "args": args, "other_args": others, "text": text}),
    );
    (vec(rule, 1..4), 0..4_usize, any::<bool>()).prop_map(|(mut rules, free, is_bounded)| {
        for rule in rules.iter_mut().skip(free) {
            (rule["spend"], rule["approval"]) = (json!({"b": 1}), json!({}));
        }
        let claim = json!({"rules": rules, "budgets": {"b": {"total": 9, "at": executor()}}});
        with(
            claim,
            json!({"args.x": is_bounded.then(|| json!({"max": 1}))}),
        )
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_glob_matches_as_its_definition_does(pattern in word(8), fills in vec(word(4), 8)) {
        let constraints = read(&on_x(json!({"glob": String::from_iter(&pattern)}))).unwrap();
        // Filling the stars gives texts that match, and texts that nearly do.
        let fill = |(c, fill): (&char, &Vec<char>)| if *c == '*' { fill.clone() } else { vec![*c] };
        let filled = Vec::from_iter(pattern.iter().zip(&fills).flat_map(fill));
        let cuts = (0..filled.len()).map(|at| [&filled[..at], &filled[at + 1..]].concat());
        for text in cuts.chain(fills.clone()).chain([filled.clone()]) {
            let outcome = constraints.check(Some(&asking("a", json!({"x": String::from_iter(&text)}))));
            prop_assert_eq!(outcome.is_ok(), matches(&pattern, &text), "{:?}", text);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_child_allows_only_what_its_parent_does_and_on_its_terms(above in constraints(), below in constraints()) {
        let both = chain(&[above, below.clone()]);
        let (parent, child) = (Chain::from_iter([both.grants()[0].clone()]), chain(&[below]));
        for action in ["a", "A", "b", "c"] {
            for args in [json!({}), json!({"x": 0}), json!({"x": 1}), json!({"x": 2}), json!({"x": 1, "y": 1}), json!({"x": 1, "X": 2})] {
                let instruction = asking(action, args);
                let [both, parent, child] = [&both, &parent, &child].map(|it| it.allow(Some(&instruction), &executor()));
                prop_assert_eq!(both.is_ok(), parent.is_ok() && child.is_ok());
                if let (Ok(both), Ok(parent)) = (both, parent) {
                    prop_assert!(both.charges().starts_with(parent.charges()));
                    prop_assert!(both.quorums().starts_with(parent.quorums()));
                    prop_assert!(both.withholds_text() || !parent.withholds_text());
                }
            }
        }
    }
}
