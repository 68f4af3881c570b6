//! Each parser by itself.

use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::json;
use trainyard_api::common::{HumanDuration, IndexCounts, IndexSet, Quantity};
use trainyard_api::volcano::LifecyclePolicy;
use trainyard_api::volcano::plugins::{Plugins, SvcOptions};
use trainyard_engine::kinds::Settings;
use trainyard_engine::kinds::kubeflow::pytorch_init_containers;
use trainyard_engine::kinds::run_policy::parse_recovery;

use super::{assert_cheap, seeded, text_from};

#[rustfmt::skip]
const DURATION: &[&str] = &[
    "18446744073709551615s", "18446744073709551614s", "584542046090y", "307445734561825860m", "15s", "1000ms", "0.5s",
    "999999999ns", "1ns", "0", "1", "99999999999999999999", ".", " ", "-", "+", "e308", "inf", "h", "m", "s", "µs",
];
#[rustfmt::skip]
const QUANTITY: &[&str] = &[
    "0", "1", "999999999999999999", "2147483647", "2147483648", ".", "-", "+", "e", "E", "e-", "Ei", "Ki", "n", "m", " ",
];
const INDEXES: &[&str] = &["0", "1", "7", "65535", "65536", "4294967295", "0-65535", "-", "-", ",", ",", ":", ":1"];
#[rustfmt::skip]
const FLAG: &[&str] = &[
    "--", "--", "-", "=", "=", "port", "ssh-port", "master", "wait-master-timeout", "inject-hosts-env", "false", "0",
    "65536", "4294967296",
];
#[rustfmt::skip]
const YAML: &[&str] = &[
    "restart: ", "startTimeout: ", "fatalExitCodes: ", "disruptionLimit: ", "Job", "5m", "1", "1e999", ".nan", "~", "[",
    "]", "{", "}", ", ", "\n", "\n  ", "- ", "? ", "&a ", "*a ", "<<: ", "!!binary ", "|", "'", "\"", "#", "---\n", "{{",
    "}}", "{{.MasterAddr}}",
];

/// A YAML map of anchors, each of which is a list of aliases of the one before.
fn nested_aliases() -> impl Strategy<Value = String> {
    (1..30_usize, 1..12_usize, 1..2000_usize).prop_map(|(levels, width, scalar)| {
        let level = |n: usize| format!("a{n}: &a{n} [{}]", vec![format!("*a{}", n - 1); width].join(", "));
        let levels: Vec<_> = (1..=levels).map(level).collect();
        format!("{{a0: &a0 {}, {}}}", "x".repeat(scalar), levels.join(", "))
    })
}

proptest! {
    #![proptest_config(seeded(4000))]

    #[test]
    fn a_duration_is_refused_or_reads_back(text in text_from(DURATION, 4)) {
        assert_cheap(&text, || {
            if let Ok(duration) = HumanDuration::try_from(text.clone()) {
                assert_eq!(HumanDuration::try_from(String::from(duration)), Ok(duration));
            }
            serde_json::from_value::<LifecyclePolicy>(json!({ "timeout": text })).unwrap().timeout()
        });
    }

    #[test]
    fn a_quantity_can_be_summed_and_printed(text in text_from(QUANTITY, 5)) {
        let total = |amount: Quantity| amount.times(u32::MAX).plus(amount).to_string();
        assert_cheap(&text, || Quantity::from_json(&json!(text)).map(total));
    }

    #[test]
    fn indexes_take_no_more_room_than_their_text(text in text_from(INDEXES, 12)) {
        assert_cheap(&text, || {
            assert!(IndexSet::from(text.clone()).to_string().len() <= text.len());
            assert!(IndexCounts::from(text.clone()).to_string().len() <= text.len());
        });
    }

    #[test]
    fn plugin_flags_give_few_warnings(
        plugin in prop::sample::select(&["env", "svc", "ssh", "pytorch", "tensorflow", "mpi", "ray", "hcclrank"][..]),
        flags in prop::collection::vec(text_from(FLAG, 4), 0..12),
    ) {
        let listed = BTreeMap::from([(plugin.to_owned(), flags.clone())]);
        assert_cheap(&flags.concat(), || {
            assert!(Plugins::parse(&listed).warnings.len() <= 5);
            SvcOptions::parse(&listed)
        });
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn yaml_costs_no_more_than_its_length(text in prop_oneof![4 => text_from(YAML, 12), 1 => nested_aliases()]) {
        assert_cheap(&text, || parse_recovery(&text));
        let settings = Settings { pytorch_init_template: Some(format!("- {text}")), ..Settings::default() };
        assert_cheap(&text, || pytorch_init_containers(&settings, "master"));
    }
}
