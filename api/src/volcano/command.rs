use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionNames, CustomResourceDefinitionSpec,
    CustomResourceDefinitionVersion, CustomResourceValidation, JSONSchemaProps,
};
use kube::core::ObjectMeta;

/// The CRD of Volcano's Command, by which `vcctl` suspends and resumes a job. It is for clusters without Volcano.
///
/// A Command has no `spec`, so kube cannot derive its CRD from a type.
pub fn command_crd() -> CustomResourceDefinition {
    let text = |name, description| (name, field("string", description));
    let flag = |name| (name, field("boolean", "Ignored."));
    let target = object(
        "The job, as an owner reference to it.",
        [
            text("apiVersion", "batch.volcano.sh/v1alpha1."),
            text("kind", "Job."),
            text("name", "The job's name, in this namespace."),
            text("uid", "The job's UID. A Command for an earlier job of the same name does nothing."),
            flag("controller"),
            flag("blockOwnerDeletion"),
        ],
    );
    let required = Some(["apiVersion", "kind", "name", "uid"].map(str::to_owned).into());
    let schema = object(
        "Asks for an action on a Volcano Job. It is deleted once the job's status has recorded it.",
        [
            text("action", "AbortJob, ResumeJob, RestartJob, TerminateJob or CompleteJob."),
            ("target", JSONSchemaProps { required, ..target }),
            text("reason", "Why, in one word."),
            text("message", "Why, in a sentence."),
        ],
    );
    CustomResourceDefinition {
        metadata: ObjectMeta { name: Some("commands.bus.volcano.sh".to_owned()), ..ObjectMeta::default() },
        spec: CustomResourceDefinitionSpec {
            group: "bus.volcano.sh".to_owned(),
            names: CustomResourceDefinitionNames {
                kind: "Command".to_owned(),
                plural: "commands".to_owned(),
                singular: Some("command".to_owned()),
                ..CustomResourceDefinitionNames::default()
            },
            scope: "Namespaced".to_owned(),
            versions: vec![CustomResourceDefinitionVersion {
                name: "v1alpha1".to_owned(),
                served: true,
                storage: true,
                schema: Some(CustomResourceValidation { open_api_v3_schema: Some(schema) }),
                ..CustomResourceDefinitionVersion::default()
            }],
            ..CustomResourceDefinitionSpec::default()
        },
        status: None,
    }
}

fn field(type_: &str, description: &str) -> JSONSchemaProps {
    JSONSchemaProps { type_: Some(type_.into()), description: Some(description.into()), ..JSONSchemaProps::default() }
}

fn object<const N: usize>(description: &str, fields: [(&str, JSONSchemaProps); N]) -> JSONSchemaProps {
    let properties = Some(fields.map(|(name, schema)| (name.to_owned(), schema)).into());
    JSONSchemaProps { properties, ..field("object", description) }
}
