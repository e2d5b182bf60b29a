use std::process::Command;

use aliquot_sim::Rig;
use serde_json::{Value, json};

use crate::{ALIQUOT, stdout_of};

fn report(cards: &str) -> Value {
    let rig = Rig::new(cards).unwrap();
    let text = stdout_of(Command::new(ALIQUOT).args(["node", "--report", "json"]).envs(rig.env()));
    serde_json::from_str(&text).unwrap()
}

#[test]
fn finds_the_cards_and_says_which_cannot_be_shared() {
    let cards = report("card memory=16Gi name=\"Tesla T4\"\ncard mig\n")["cards"].take();
    assert_eq!(
        [&cards[0]["model"], &cards[0]["memoryBytes"], &cards[0]["fault"]],
        [&json!("Tesla T4"), &json!(16u64 << 30), &Value::Null]
    );
    assert!(cards[1]["fault"].as_str().unwrap().contains("MIG"), "{cards}");
}

#[test]
fn optional_calls_may_be_unsupported() {
    let calls = [
        "nvmlDeviceGetName",
        "nvmlDeviceGetPciInfo_v3",
        "nvmlDeviceGetNumaNodeId",
        "nvmlDeviceGetMigMode",
        "nvmlDeviceGetNvLinkState",
        "nvmlDeviceGetUtilizationRates",
        "nvmlDeviceGetComputeRunningProcesses_v3",
        "nvmlDeviceGetGraphicsRunningProcesses_v3",
        "nvmlDeviceRegisterEvents",
        "nvmlSystemGetDriverVersion",
    ];
    let report = report(&format!("card\ndriver unsupported={}\n", calls.join(",")));
    assert_eq!(
        [&report["cards"][0]["model"], &report["cards"][0]["fault"]],
        [&json!("unknown"), &Value::Null]
    );
}
