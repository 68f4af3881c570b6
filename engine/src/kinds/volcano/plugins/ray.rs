//! The ray plugin: a head, workers that join it, and a Service for clients.

use serde_json::{Value, json};
use trainyard_api::volcano::Task;
use trainyard_api::volcano::plugins::Ray;

use super::{JobView, Plugin, port};
use crate::blueprint::{Addition, Companion, Containers, Lifetime, Membership, UpdatePolicy, Wiring};
use crate::kinds::volcano::pod::task_selector;
use crate::resource::SERVICE;

impl Plugin for Ray {
    fn wire(&self, job: JobView<'_>, task: &Task, _: u32, wiring: &mut Wiring) {
        let Some(head) = job.spec.task(&self.head) else { return };
        let start = |flags: String| Addition::Field("command", json!(["sh", "-c", format!("ray start {flags}")]));
        let Self { port: gcs, dashboard_port, client_port, .. } = self;
        if task.name == self.head {
            let container = Containers::Named(self.head_container.clone());
            for (name, number) in ports(self) {
                wiring.add(&container, port(name, number));
            }
            let flags = format!(
                "--head --block --dashboard-host=0.0.0.0 --port={gcs} --dashboard-port={dashboard_port} \
                 --ray-client-server-port={client_port}"
            );
            wiring.add(&container, start(flags));
        }
        if task.name == self.worker {
            // Validation has held the parts of the host to DNS labels, so the shell finds nothing in them.
            let flags = format!("--block --address={}:{gcs}", job.hosts(head).host(0));
            wiring.add(&Containers::Named(self.worker_container.clone()), start(flags));
        }
    }

    fn companions(&self, job: JobView<'_>, _: &Membership<'_>) -> Vec<Companion> {
        let head = job.spec.task(&self.head).and_then(|head| head.template.container(&self.head_container));
        let declared = head.and_then(|head| head["ports"].as_array()).map_or(&[][..], Vec::as_slice);
        let ports = ports(self).map(|(name, number)| {
            // A port that the template declares keeps its own name, or none.
            let renamed = declared.iter().any(|own| own["containerPort"] == number && own["name"] != name);
            let target = if renamed { Value::from(number) } else { name.into() };
            json!({ "name": name, "port": number, "targetPort": target, "protocol": "TCP" })
        });
        vec![Companion {
            resource: SERVICE,
            name: job.object("head-svc"),
            body: json!({ "spec": { "selector": task_selector(job.meta, &self.head), "ports": ports } }),
            lifetime: Lifetime::Run,
            update_policy: UpdatePolicy::Owned(&[]),
        }]
    }
}

fn ports(ray: &Ray) -> [(&'static str, u16); 3] {
    [("gcs", ray.port), ("dashboard", ray.dashboard_port), ("client-server", ray.client_port)]
}
