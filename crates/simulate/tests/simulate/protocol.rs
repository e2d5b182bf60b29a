use std::collections::HashMap;

use crate::*;

fn rows(csv: &str) -> impl Iterator<Item = Vec<&str>> {
    csv.lines().skip(1).map(|line| line.split(',').collect())
}

fn number(cell: &str) -> i64 {
    cell.parse().unwrap()
}

/// The sample nodes, many times over.
fn cluster(copies: usize) -> String {
    let (header, nodes) = NODES.split_once('\n').unwrap();
    let renamed = (0..copies).flat_map(|copy| nodes.lines().map(move |node| format!("\n{copy}-{node}")));
    header.to_owned() + &renamed.collect::<String>()
}

/// Follows the placements with books of its own, which share no code with the simulator's.
#[test]
fn nothing_is_overbooked_and_no_pod_that_fits_is_skipped() {
    let nodes = cluster(4);
    let specs: HashMap<_, _> = rows(PODS).map(|pod| (pod[0], pod[5])).collect();
    for policy in ["least-waste", "binpack", "spread", "best-fit"] {
        let output = simulate(&nodes, PODS, &["--policy", policy]).unwrap();
        let mut free: HashMap<_, _> = rows(&nodes)
            .map(|node| {
                (node[0], (number(node[1]), number(node[2]), vec![1000; number(node[3]) as usize], node[4]))
            })
            .collect();
        let (mut arrived, mut allocated) = (0, 0);
        for pod in rows(&output.placements) {
            let [cpu, memory, count, milli] = [1, 2, 3, 4].map(|at| number(pod[at]));
            let holds = |(free_cpu, free_memory, cards, model): &(i64, i64, Vec<i64>, &str)| {
                let spec = specs[pod[0]];
                (spec.is_empty() || spec.split('|').any(|allowed| allowed == *model))
                    && cpu <= *free_cpu
                    && memory <= *free_memory
                    && cards.iter().filter(|&&left| left >= milli).count() as i64 >= count
            };
            arrived += count * milli;
            let Some(node) = free.get_mut(pod[5]) else {
                assert!(!free.values().any(holds), "{policy} skipped {pod:?}");
                continue;
            };
            assert!(holds(node), "{policy} overbooked with {pod:?}");
            (node.0, node.1) = (node.0 - cpu, node.1 - memory);
            for card in pod[6].split_terminator('|') {
                node.2[number(card) as usize] -= milli;
                allocated += milli;
            }
            assert!(node.2.iter().all(|&left| left >= 0), "{policy} overbooked with {pod:?}");
        }
        assert!(
            (39_600..=41_600).contains(&arrived) && allocated < arrived,
            "{arrived} is not 1.3 times 32 cards"
        );
        assert!(
            (output.report["allocated_percent"].as_f64().unwrap() - allocated as f64 / 320.0).abs() < 1e-3
        );
    }
}

#[test]
fn a_low_load_drops_pods_and_repeats_none() {
    let output = simulate(NODES, PODS, &["--load=0.4"]).unwrap();
    let pods: HashMap<_, _> =
        rows(&output.placements).map(|pod| (pod[0], number(pod[3]) * number(pod[4]))).collect();
    assert_eq!(output.report["runs"][0]["pods"], pods.len());
    assert!((1201..=3200).contains(&pods.values().sum::<i64>()), "{pods:?}");
}

#[test]
fn a_seed_fixes_the_run_and_several_are_averaged() {
    let run = |flags: &[&str]| simulate(cluster(3), PODS, flags).unwrap();
    let (seven, eight, both) = (run(&["--seed=7"]), run(&["--seed=8"]), run(&["--seed=7", "--runs=2"]));
    assert_eq!(seven, run(&["--seed=7"]));
    assert_ne!(seven.placements, eight.placements);
    let percent = |output: &Output| output.report["allocated_percent"].as_f64().unwrap();
    assert!((percent(&both) - (percent(&seven) + percent(&eight)) / 2.0).abs() < 1e-3);
    assert!(
        seven.plot.contains(&format!("least-waste: {:.2}% allocated", percent(&seven)))
            && seven.plot.ends_with("</svg>\n")
    );
}

/// A made-up mix that is hard on both the cards and the CPU.
#[test]
fn the_default_policy_allocates_more_than_the_others() {
    let mut pods = String::from("cpu_milli,memory_mib,num_gpu,gpu_milli\n");
    for shape in [
        "24000,32768,1,1000",
        "4000,16384,1,1000",
        "4000,8192,1,700",
        "14000,8192,1,450",
        "2000,4096,1,300",
        "4000,4096,1,100",
        "16000,32768,0,0",
    ] {
        pods += &format!("{shape}\n");
    }
    let percent = |policy| {
        simulate(cluster(15), &pods, &["--runs=3", "--policy", policy]).unwrap().report["allocated_percent"]
            .as_f64()
            .unwrap()
    };
    let [ours, others @ ..] = ["least-waste", "binpack", "spread", "best-fit"].map(percent);
    assert!(others.iter().all(|&other| ours > other + 1.0), "{ours} against {others:?}");
}

#[test]
fn a_name_stays_text_in_the_placements() {
    let output = simulate(NODES, PODS.replace("train", "\"=SUM(1,2)\""), &[]).unwrap();
    assert!(output.placements.contains("\n\"'=SUM(1,2)\",32000,"), "{}", output.placements);
}
