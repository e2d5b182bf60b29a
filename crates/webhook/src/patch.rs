//! The JSON patch between two objects.
//!
//! `json_patch::diff` compares lists by position, so one variable added at the front rewrites all the
//! others. That is hundreds of operations for the API server to apply and for its audit log to keep.

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation, ReplaceOperation};
use serde_json::Value;

pub fn diff(old: &Value, new: &Value) -> Patch {
    let mut operations = Vec::new();
    collect(PointerBuf::root(), old, new, &mut operations);
    Patch(operations)
}

fn collect(path: PointerBuf, old: &Value, new: &Value, operations: &mut Vec<PatchOperation>) {
    let add = |path, value: &Value| PatchOperation::Add(AddOperation { path, value: value.clone() });
    let remove = |path| PatchOperation::Remove(RemoveOperation { path });
    match (old, new) {
        _ if old == new => {}
        (Value::Object(old), Value::Object(new)) => {
            let gone = old.keys().filter(|key| !new.contains_key(*key));
            operations.extend(gone.map(|key| remove(path.with_trailing_token(key))));
            for (key, value) in new {
                match old.get(key) {
                    Some(had) => collect(path.with_trailing_token(key), had, value, operations),
                    None => operations.push(add(path.with_trailing_token(key), value)),
                }
            }
        }
        (Value::Array(old), Value::Array(new)) => {
            let same_tail =
                old.iter().rev().zip(new.iter().rev()).take_while(|(old, new)| old == new).count();
            let (old, new) = (&old[..old.len() - same_tail], &new[..new.len() - same_tail]);
            for (at, value) in new.iter().enumerate() {
                match old.get(at) {
                    Some(had) => collect(path.with_trailing_token(at), had, value, operations),
                    None => operations.push(add(path.with_trailing_token(at), value)),
                }
            }
            operations.extend((new.len()..old.len()).rev().map(|at| remove(path.with_trailing_token(at))));
        }
        _ => operations.push(PatchOperation::Replace(ReplaceOperation { path, value: new.clone() })),
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn any_json() -> impl Strategy<Value = Value> {
        (0..2).prop_map(Value::from).prop_recursive(3, 20, 4, |inner| {
            prop_oneof![
                vec(inner.clone(), 0..5).prop_map(Value::from),
                btree_map("[a~/-]1?", inner, 0..4).prop_map(|map| json!(map))
            ]
        })
    }

    #[test]
    fn an_entry_at_the_front_is_one_operation() {
        let patch = diff(&json!({ "env": [1, 2, 3] }), &json!({ "env": [0, 1, 2, 3] }));
        assert_eq!(json!(patch), json!([{ "op": "add", "path": "/env/0", "value": 0 }]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_patch_turns_the_one_into_the_other(mut old in any_json(), new in any_json()) {
            let patch = diff(&old, &new);
            json_patch::patch(&mut old, &patch)?;
            prop_assert_eq!(old, new);
        }
    }
}
