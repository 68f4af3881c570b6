//! The webhook does what other tests take it to do.

use serde_json::json;
use trainyard_e2e::{Job, Json, Webhook, namespace};

#[test]
fn what_a_webhook_adds_to_a_pod_is_stored() {
    let ns = namespace();
    let webhook = Webhook::install(&ns, &["pods"]);
    webhook.patch(json!([{"op": "add", "path": "/metadata/labels/injected", "value": "yes"}]));
    Job::new("PyTorchJob", &[("Master", 1)]).create(&ns);
    assert_eq!(ns.pod("j-master-0").wait_exists().text("/metadata/labels/injected"), "yes");
    assert_eq!(webhook.calls(), 1);
}
