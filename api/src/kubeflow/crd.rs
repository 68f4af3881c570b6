//! A kind's CRD, with the rules of its [`Profile`] in CEL. The validator has the same rules in Rust.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceSubresourceScale, JSON,
};
use serde_json::json;

use super::profile::{MAX_ROLES, NO_ROLES, NO_TEMPLATE, SAME_ROLE_TWICE, no_main_container, too_many_replicas};
use super::roles::WORKER;
use super::{Profile, RoleProfile};
use crate::common::MAX_REPLICAS;
use crate::common::crd::{CustomResourceDefinition, ValidationRule, add_rules, finish, rule, schema_at};
use crate::common::names::MAX_NAME_LENGTH;

impl Profile {
    /// Completes the CRD that kube derived. `create_rules` are the kind's own rules about the whole object. They apply
    /// only when a job is created, and may assume that it has a spec.
    pub(super) fn crd(
        &self,
        mut crd: CustomResourceDefinition,
        create_rules: Vec<ValidationRule>,
    ) -> CustomResourceDefinition {
        let roles = self.replica_path();
        add_rules(&mut crd, &roles, self.map_rules());
        let has_template = rule("has(self.template) || self.?replicas.orValue(1) == 0", NO_TEMPLATE);
        add_rules(&mut crd, &format!("{roles}.*"), [has_template]);
        let has_main = |main| rule(format!("self.exists(c, c.name == '{main}')"), no_main_container(main));
        add_rules(&mut crd, &format!("{roles}.*.template.spec.containers"), self.main_container.map(has_main));

        if let Some(roles) = schema_at(&mut crd, &roles) {
            roles.max_properties = Some(MAX_ROLES.into());
        }
        // Helm charts write an empty string when they mean the default.
        if let Some(policy) = schema_at(&mut crd, &format!("{roles}.*.restartPolicy")) {
            policy.enum_.get_or_insert_default().push(JSON(json!("")));
        }
        // The Python SDK cannot read a job that has no `runPolicy`.
        if let Some(run_policy) = schema_at(&mut crd, "spec.runPolicy") {
            run_policy.default = Some(JSON(json!({})));
        }
        // A rule asks for the spec instead, so that a job stored without one can still be deleted.
        if let Some(root) = schema_at(&mut crd, "") {
            root.required = None;
        }
        for version in &mut crd.spec.versions {
            version.additional_printer_columns = Some(columns());
            version.subresources.get_or_insert_default().scale = Some(CustomResourceSubresourceScale {
                spec_replicas_path: format!(".{roles}.{WORKER}.replicas"),
                status_replicas_path: format!(".status.replicaStatuses.{WORKER}.active"),
                label_selector_path: Some(format!(".status.replicaStatuses.{WORKER}.selector")),
            });
        }

        let about_spec = create_rules.into_iter().chain([self.name_length_rule()]);
        let about_spec = about_spec.map(|it| ValidationRule { rule: format!("!has(self.spec) || {}", it.rule), ..it });
        let has_spec = rule("has(self.spec)", format!("add {roles}"));
        let names_services = self.port.map(|_| service_name_rule());
        finish(crd, [has_spec].into_iter().chain(names_services).chain(about_spec).collect())
    }

    fn map_rules(&self) -> Vec<ValidationRule> {
        let mut rules = vec![
            rule("size(self) > 0", NO_ROLES),
            rule(format!("self.map(r, {}).sum() <= {MAX_REPLICAS}", self.replicas_in("self")), too_many_replicas()),
        ];
        if self.any_role {
            let valid = "self.all(r, r.matches('^[A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?$'))";
            rules.push(rule(valid, self.unknown_role_message()));
            rules.push(rule("self.all(r, self.exists_one(s, s.lowerAscii() == r.lowerAscii()))", SAME_ROLE_TWICE));
        } else {
            rules.push(rule(format!("self.all(r, r in {})", self.names(|_| true)), self.unknown_role_message()));
        }
        for role @ RoleProfile { name, .. } in self.roles {
            if role.required {
                rules.push(rule(format!("has(self.{name})"), role.missing_message()));
            }
            if role.single {
                rules.push(rule(format!("self.?{name}.?replicas.orValue(1) == 1"), role.single_message()));
            }
        }
        rules
    }

    fn name_length_rule(&self) -> ValidationRule {
        let roles = format!("self.{}", self.replica_path());
        let replicas = self.replicas_in(&roles);
        let index = self.except(|role| !role.indexed, "0", &format!("1 + size(string({replicas} - 1))"));
        let suffixes = format!("{roles}.map(r, {replicas} > 0, 1 + size(r) + {index})");
        let room = format!("{MAX_NAME_LENGTH} - ({suffixes} + [0]).max()");
        let fault = format!("a pod name would be over {MAX_NAME_LENGTH} characters: shorten metadata.name");
        ValidationRule {
            message_expression: Some(format!("'{fault} to at most %d characters'.format([{room}])")),
            ..rule(format!("size(self.metadata.name) <= {room}"), fault)
        }
    }

    /// CEL for the replicas of the role `r` of a replica map.
    fn replicas_in(&self, map: &str) -> String {
        format!("{map}[r].?replicas.orValue({})", self.except(|role| role.default_replicas == 0, "0", "1"))
    }

    /// CEL that gives `special` if `pick` selects the role `r`, and `usual` otherwise.
    fn except(&self, pick: fn(&RoleProfile) -> bool, special: &str, usual: &str) -> String {
        if self.roles.iter().any(pick) {
            format!("(r in {} ? {special} : {usual})", self.names(pick))
        } else {
            usual.to_owned()
        }
    }

    fn names(&self, pick: fn(&RoleProfile) -> bool) -> String {
        let quoted: Vec<_> =
            self.roles.iter().filter(|role| pick(role)).map(|role| format!("'{}'", role.name)).collect();
        format!("[{}]", quoted.join(", "))
    }
}

pub(super) fn service_name_rule() -> ValidationRule {
    let fix = "metadata.name names Services: start it with a letter, and use no dots";
    rule("self.metadata.name.matches('^[a-z][-a-z0-9]*$')", fix)
}

fn columns() -> Vec<CustomResourceColumnDefinition> {
    let column = |name: &str, type_: &str, path: &str| CustomResourceColumnDefinition {
        name: name.to_owned(),
        type_: type_.to_owned(),
        json_path: path.to_owned(),
        ..CustomResourceColumnDefinition::default()
    };
    let wide = |column| CustomResourceColumnDefinition { priority: Some(1), ..column };
    vec![
        column("State", "string", ".status.phase"),
        column("Age", "date", ".metadata.creationTimestamp"),
        wide(column("Restarts", "integer", ".status.restarts")),
        wide(column("Disruptions", "integer", ".status.disruptions")),
        column("Message", "string", ".status.message"),
    ]
}
