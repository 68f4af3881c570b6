use proptest::prelude::*;
use serde_json::json;

use super::*;

const JOB: &str = "\
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: j
spec:
  pytorchReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: pytorch
              image: train
              command: [python]
";

fn read(bytes: impl AsRef<[u8]>) -> Result<Manifests> {
    let mut manifests = Manifests::default();
    manifests.add_file("j.yaml", bytes.as_ref()).map(|()| manifests)
}

fn objects(bytes: impl AsRef<[u8]>) -> Vec<Value> {
    read(bytes).unwrap().documents.into_iter().map(|document| document.object).collect()
}

/// All that is said against a file.
fn complaints(bytes: impl AsRef<[u8]>) -> String {
    let check = |(kind, job): (_, &Document)| match check(kind, job, "default", None) {
        Ok(checked) => {
            let templates = checked.faulty_templates.into_iter();
            job.messages(&templates.flat_map(|it| [it.field_problems, it.value_problems].concat()).collect::<Vec<_>>())
        }
        Err(messages) => messages,
    };
    match read(bytes) {
        Ok(manifests) => manifests.jobs().flat_map(check).collect::<Vec<_>>().join("\n"),
        Err(error) => format!("{error:#}"),
    }
}

#[test]
fn every_form_of_a_file_gives_the_same_job() {
    let job = objects(JOB).remove(0);
    let utf16 = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{JOB}").encode_utf16().flat_map(unit).collect::<Vec<_>>();
    let mut bare = job.clone();
    bare.as_object_mut().unwrap().remove("kind");
    let forms: [(&str, Vec<u8>); 16] = [
        ("CRLF", JOB.replace('\n', "\r\n").into()),
        ("BOM", format!("\u{feff}{JOB}").into()),
        ("UTF-16LE", utf16(u16::to_le_bytes)),
        ("UTF-16BE", utf16(u16::to_be_bytes)),
        ("comments", format!("# about\n{}", JOB.replace('\n', " # why\n")).into()),
        ("empty documents", format!("---\n---\n# nothing\n---\n{JOB}...\n---\nnull\n---\n").into()),
        ("no last newline", JOB.trim_end().into()),
        ("JSON", job.to_string().into()),
        ("JSON with a BOM and tabs", format!("\u{feff}{job:#}").replace("  ", "\t").into()),
        ("flow style", job.to_string().replace("\":", ": ").replace('"', "").into()),
        ("List", json!({"apiVersion": "v1", "kind": "List", "items": [job]}).to_string().into()),
        (
            "typed list",
            json!({"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJobList", "items": [bare]}).to_string().into(),
        ),
        ("merge key", JOB.replace("replicas: 2", "<<: [{replicas: 2}, {replicas: 3}]").into()),
        ("whole float", JOB.replace("replicas: 2", "replicas: 2.0").into()),
        ("whole float in JSON", job.to_string().replace(":2", ":2.0").into()),
        ("BOM of a later document", format!("# first\n---\n\u{feff}{JOB}").into()),
    ];
    for (form, bytes) in forms {
        assert_eq!(objects(bytes), std::slice::from_ref(&job), "{form}");
    }
    assert_eq!(objects(format!("{job}\n{job}")), [job.clone(), job], "a stream of JSON");
}

#[test]
fn other_objects_are_told_from_jobs() {
    let manifests =
        read(format!("apiVersion: batch/v1\nkind: Job\n---\n{JOB}---\napiVersion: v1\nkind: Secret")).unwrap();
    assert_eq!(manifests.others().map(|other| other.text("/kind")).collect::<Vec<_>>(), ["Job", "Secret"]);
    assert_eq!(manifests.jobs().map(|(kind, _)| kind.resource.kind).collect::<Vec<_>>(), ["PyTorchJob"]);
}

#[test]
fn scalars_mean_what_they_mean_in_yaml_1_1() {
    let parsed =
        yaml::parse("[yes, Off, n, 0755, 089, 0x1f, 1_000, 1e3, -.5, '1', !!str 1, 1:30, 1.2.3, 2026-01-02, ~]");
    let expected =
        json!([true, false, false, 493, 89, 31, 1000, 1000, -0.5, "1", "1", "1:30", "1.2.3", "2026-01-02", null]);
    assert_eq!(parsed.unwrap()[0].value, expected);
}

#[test]
fn what_only_kubectl_allows_is_allowed() {
    let parsed = yaml::parse("é: [python, -, -]\r\nquoted: 'a'#comment\r\nlist: [\r\nb,\r\n]").unwrap();
    assert_eq!(parsed[0].value, json!({"é": ["python", "-", "-"], "quoted": "a", "list": ["b"]}));
}

#[test]
fn printed_yaml_reads_back_the_same() {
    let tricky = "y|N|yes|off|0755|089|0o7|0b1|1_000|1e3|+1|.5|.inf|~||null|<<|a: b| x|a\n b\n|\n a|\x1b[0m|\u{9b}|\r";
    let value: Value = tricky.split('|').map(|text| (text, text)).collect();
    let text = serde_saphyr::to_string(&value).unwrap();
    assert_eq!(yaml::parse(&text).unwrap()[0].value, value);
    assert!(!text.contains(|it: char| it.is_control() && it != '\n'), "{text:?}");
}

#[test]
fn a_repeated_key_has_its_last_value_and_a_warning() {
    let manifests = read(JOB.replace("  name: j", "  name: i\n  name: j")).unwrap();
    assert_eq!(manifests.documents[0].text("/metadata/name"), "j");
    assert_eq!(manifests.warnings, ["j.yaml:5: document 1: metadata.name: is set twice, and the last value counts"]);
}

#[test]
fn nulls_a_status_and_a_generate_name_are_no_faults() {
    let exported = JOB.replace("  name: j", "  generateName: j-\n  creationTimestamp: null\n  labels:");
    assert_eq!(complaints(exported + "              resources:\nstatus: {anything: 1}"), "");
}

#[test]
fn each_mistake_is_named_with_its_place_and_its_fix() {
    let laughs = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]", n - 1)).collect::<Vec<_>>().join("\n");
    let files: [Vec<u8>; 26] = [
        JOB.replace("command", "comand").into(),
        format!("apiVersion: v1\nkind: Secret\n---\n{}", JOB.replace("replicas: 2", "replicas: '2'")).into(),
        JOB.replace("replicas: 2", "replicas: -1\n      restartPolicy: never").into(),
        JOB.replace("[python]", "[sleep, 10, yes]").into(),
        JOB.replace("command: [python]", "resources: {limits: {memory: 16GB}}").into(),
        JOB.replace("command: [python]", "args: []\n            - {name: pytorch, image: again}").into(),
        JOB.replace("image: train", "tty: true").into(),
        JOB.replace("name: pytorch", "name: main").into(),
        JOB.replace("Worker", "Chief").into(),
        JOB.replace("name: j", "name: My_Job\n  lables: {}").into(),
        JOB.replace("metadata:\n  name: j", "metadata: 7").into(),
        JOB.replace("PyTorchJob", "PytorchJob").into(),
        JOB.replace("/v1", "/v2").into(),
        JOB.replace("kind: PyTorchJob\n", "").into(),
        JOB.replace("name: j", "name: {{ .Values.name }}").into(),
        JOB.replace("[python]", "[python").into(),
        JOB.replace("apiVersion: ", "apiVersion:\u{a0}").into(),
        JOB.replace("Job", "Ｊob").into(),
        format!("```yaml\n{JOB}```").into(),
        b"{\"kind\": \"TFJob\",\n\"spec\": {".into(),
        b"a: 1\nb: caf\xe9".into(),
        format!("a0: &a0 lol\n{laughs}").into(),
        JOB.replace("PyTorchJob", "' PyTorchJob '").into(),
        format!("// about\n{:#}", objects(JOB)[0]).into(),
        JOB.replace("name: j", "name: 5\n  generateName: j-").into(),
        JOB.replace("name: j", "generateName: ''").into(),
    ];
    insta::assert_snapshot!(files.map(complaints).join("\n\n"));
}

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "a", ": ", "- ", "\n", "\n  ", "[", "]", "{", "}", ", ", "-", "&a ", "*a", "<<: ", "? ", "!!binary ", "!!int ", "|",
    "'", "\"", "#", "---\n", "\u{feff}", "é", "0x", "1e999", "-9223372036854775809", "null", "items: ", "volumes: ",
    "resources: ", "securityContext: ",
];

proptest! {
    #![proptest_config(crate::cli::tests::seeded(1000))]

    #[test]
    fn a_damaged_manifest_causes_no_panic_and_no_flood_of_output(
        line in 0..=JOB.lines().count(),
        pieces in prop::collection::vec(prop::sample::select(PIECES), 1..8),
    ) {
        let mut lines: Vec<_> = JOB.lines().map(str::to_owned).chain([" ".repeat(14)]).collect();
        lines[line].push_str(&pieces.concat());
        let text = lines.join("\n");
        // Checking a job is slow, so most cases only read it.
        let output = if text.len() % 16 == 0 { complaints(&text) } else { read(&text).map_or_else(|error| error.to_string(), |read| read.documents.iter().map(|it| it.object.to_string()).collect()) };
        prop_assert!(output.len() < 20 * text.len(), "{output}");
    }
}

#[test]
fn a_field_of_a_newer_kubernetes_and_a_volume_that_the_operator_adds_are_no_faults() {
    let container = "{name: c, image: i, volumeMounts: [{name: j-svc, mountPath: /hosts}], \
                     env: [{name: A, valueFrom: {fileKeyRef: {}}}]}";
    let task = format!("{{template: {{spec: {{containers: [{container}]}}}}}}");
    let job = |plugins: &str| {
        let spec = format!("{{plugins: {{{plugins}}}, tasks: [{task}]}}");
        format!("apiVersion: batch.volcano.sh/v1alpha1\nkind: Job\nmetadata: {{name: j}}\nspec: {spec}")
    };
    assert_eq!(complaints(job("svc: []")), "");
    assert!(
        complaints(job("")).contains("spec.tasks[0].template.spec.containers[0].volumeMounts[0].name: the pod has no")
    );
}
