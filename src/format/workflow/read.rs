//! Phase 1 for the declarations: which fields there are, and of what type.

use std::sync::Arc;

use super::{
    Contract,
    field::Field,
    model::*,
    read_steps,
    rules::{WORKFLOW_NO_WORKFLOW, WORKFLOW_UNSUPPORTED_VERSION},
};
use crate::{
    format::yaml::Value,
    tensor::{Literal, ValueRange},
};

/// The last version whose schema is known. Later documents may have fields that we have not heard of.
const LAST_KNOWN: Version = Version(8);
const TOP_LEVEL: &str = "schema_version pipeline required_capabilities model quantization adapters \
    hardware_requirements preprocessing package generation profiles speculative";
const PORT_ROLES: &str =
    "token_ids inputs_embeds attention_mask position_ids logits hidden_states encoder_hidden_states audio_features";

pub fn document(root: &Field) -> (Version, Workflow) {
    let version = root.optional("schema_version", version).unwrap_or(Version(0));
    root.reader.tolerates_unknown_fields.set(version > LAST_KNOWN);
    let pipeline = root.only(TOP_LEVEL).or_empty("pipeline");
    if pipeline.only("workflow").get("workflow").is_none() {
        pipeline.fault(&WORKFLOW_NO_WORKFLOW, "the document has no `pipeline.workflow`".into());
    }
    (version, workflow(&pipeline.or_empty("workflow")))
}

fn version(field: &Field) -> Version {
    let minor = match &field.node.value {
        // An unquoted 1.10 would read as 1.1, so no other number is taken.
        Value::Int(1) | Value::Float(1.0) => Some(0),
        Value::Text(text) => minor_version(text.trim()),
        _ => None,
    };
    Version(minor.unwrap_or_else(|| {
        let message = format!("`schema_version` must be text such as `v1` or `v1.8`, not {}", field.node.describe());
        field.fault(&WORKFLOW_UNSUPPORTED_VERSION, message);
        0
    }))
}

/// Of `v1`, `1.8` and the like.
fn minor_version(text: &str) -> Option<u64> {
    let text = text.strip_prefix('v').unwrap_or(text);
    let (major, minor) = text.split_once('.').unwrap_or((text, "0"));
    // Rust would read a number with a sign.
    if text.contains('+') || major.parse() != Ok(1u64) {
        return None;
    }
    minor.parse().ok()
}

fn workflow(field: &Field) -> Workflow {
    field.only("manifest inputs outputs components state effects serving publication_mode steps");
    let manifest = field.need("manifest");
    manifest.only("capabilities adapter_abis");
    Workflow {
        origin: field.origin(),
        capabilities: manifest.optional("capabilities", |list| (list.list(Field::name), list.origin())),
        adapter_abis: manifest.or_empty("adapter_abis").map(Field::version),
        inputs: field.or_empty("inputs").map(input),
        outputs: field.or_empty("outputs").map(output),
        components: field.need("components").map(component),
        state: field.or_empty("state").map(cell),
        effects: field.or_empty("effects").map(effect),
        serving: field.optional("serving", serving),
        publication_mode: field.optional("publication_mode", |mode| {
            mode.choice("commit_only provisional_revisions");
            mode.origin()
        }),
        steps: read_steps::steps(&field.need("steps")),
    }
}

fn input(field: &Field) -> Arc<Input> {
    field.only("contract role source required default present_as externally_suppliable");
    field.optional("externally_suppliable", Field::flag);
    let contract = Contract::read(&field.need("contract"));
    let role = field.need("role");
    let source = field.need("source");
    Arc::new(Input {
        contract,
        role: (role.tagged(&[("opaque", ""), ("runtime", "version role")]) == "runtime").then(|| {
            role.need("version").version();
            role.need("role").word(InputRole::ALL)
        }),
        source: match source.tagged(&[
            ("request", ""),
            ("application", "name"),
            ("literal", ""),
            ("artifact", "path"),
        ]) {
            "request" => InputSource::Request,
            "application" => InputSource::Application(source.need("name").name()),
            "artifact" => InputSource::Artifact(source.need("path").name()),
            _ => InputSource::Literal,
        },
        required: field.optional("required", Field::flag).unwrap_or(true),
        default: field.optional("default", default_value),
        present_as: field.optional("present_as", Field::name),
    })
}

fn default_value(field: &Field) -> DefaultValue {
    let literal = if let Value::List(items) = &field.node.value {
        let values: Option<_> = field.list(Field::scalar).into_iter().collect();
        values.map(|values| Literal { shape: vec![items.len()], values })
    } else {
        field.scalar().map(Literal::scalar)
    };
    DefaultValue { literal, origin: field.origin() }
}

fn output(field: &Field) -> Arc<Output> {
    field.only("contract role stage value_range media family");
    Arc::new(Output {
        contract: Contract::read(&field.need("contract")),
        role: field.need("role").word(OutputRole::ALL),
        stage: field.need("stage").word(OutputStage::ALL),
        value_range: field.optional("value_range", |range| {
            match range.choice("zero_to_one negative_one_to_one zero_to_255") {
                "zero_to_one" => ValueRange(0.0, 1.0),
                "zero_to_255" => ValueRange(0.0, 255.0),
                _ => ValueRange(-1.0, 1.0),
            }
        }),
        media: field.optional("media", media),
        family: field.optional("family", |family| {
            family.tagged(&[("materialized", ""), ("events", ""), ("revisions", "version")]);
            let kind = family.need("kind").word(OutputFamily::ALL);
            if kind == OutputFamily::Revisions {
                family.need("version").version();
            }
            kind
        }),
    })
}

fn media(field: &Field) -> Media {
    field.only("container encoding sample_rate_hz source_sample_rate_hz channels delivery");
    field.optional("delivery", |delivery| delivery.choice("buffered streaming"));
    Media {
        is_wav: field.need("container").choice("raw wav") == "wav",
        is_float: field.need("encoding").choice("pcm_s16_le pcm_f32_le") == "pcm_f32_le",
        sample_rate: field.optional("sample_rate_hz", Field::count),
        source_sample_rate: field.optional("source_sample_rate_hz", Field::count),
        channels: field.optional("channels", Field::count),
        origin: field.origin(),
    }
}

fn component(field: &Field) -> Arc<Component> {
    field.only(
        "implementation ports contract application_overridable effects row_scope cache_affects_state batch_capacity",
    );
    let how = field.need("implementation");
    let ports = field.or_empty("ports");
    ports
        .only("inputs outputs roles")
        .or_empty("roles")
        .map(|role| role.choice(PORT_ROLES));
    Arc::new(Component {
        implementation: match how.tagged(&[
            ("onnx", "artifact"),
            ("adapter", "abi version artifact"),
            ("binding", ""),
        ]) {
            "onnx" => Implementation::Onnx { artifact: how.need("artifact").name() },
            "adapter" => Implementation::Adapter {
                abi: how.need("abi").name(),
                version: how.need("version").version(),
                artifact: how.optional("artifact", Field::name),
            },
            _ => Implementation::Binding,
        },
        inputs: ports.or_empty("inputs").map(Contract::read),
        outputs: ports.or_empty("outputs").map(Contract::read),
        contract: field.optional("contract", component_contract),
        overridable: field.optional("application_overridable", Field::flag).unwrap_or(false),
        effects: field.or_empty("effects").list(Field::name),
        row_scope: field.optional("row_scope", |scope| {
            scope.only("axis stateful").optional("stateful", Field::flag);
            (scope.need("axis").count(), scope.origin())
        }),
        cache_affects_state: !field.or_empty("cache_affects_state").list(Field::name).is_empty(),
    })
}

fn component_contract(field: &Field) -> ComponentContract {
    field.only("id version equivalence bindings parameters");
    field.optional("equivalence", |kind| kind.choice("semantic bitwise distribution_preserving"));
    let parameters = field.or_empty("parameters");
    parameters.map(Field::scalar);
    let text = |key| parameters.get(key).and_then(|value| value.node.text().map(str::to_owned));
    ComponentContract {
        id: field.need("id").name(),
        version: field.need("version").version(),
        bindings: field.or_empty("bindings").map(Field::name),
        action: text("action"),
        overlaid: text("component").zip(text("parameter")),
        origin: field.origin(),
    }
}

fn cell(field: &Field) -> Arc<Cell> {
    field.only("contract scope initializer recurrence class management release_boundary service_group session");
    Arc::new(Cell {
        contract: Contract::read(&field.need("contract")),
        scope: field.need("scope").word(CellScope::ALL),
        initializer: field.need("initializer").name(),
        recurrence: recurrence(&field.need("recurrence")),
        class: field.optional_word("class", CellClass::ALL).unwrap_or(CellClass::Semantic),
        management: field
            .optional_word("management", Management::ALL)
            .unwrap_or(Management::Workflow),
        release_boundary: field.optional_word("release_boundary", ReleaseBoundary::ALL),
        service_group: field.optional("service_group", Field::name),
        has_session: field.optional("session", session).is_some(),
    })
}

fn session(field: &Field) {
    field.only("policy ttl_seconds optimistic_metadata_version continuation");
    field.optional("policy", |policy| policy.choice("exclusive copy_on_write"));
    field.optional("ttl_seconds", Field::count);
}

fn recurrence(field: &Field) -> Recurrence<Name> {
    let axis = || field.need("axis").count();
    let value = |key| field.need(key).name();
    match field.tagged(&[
        ("invariant", ""),
        ("growing", "axis increment max"),
        ("bounded", "axis max"),
    ]) {
        "growing" => Recurrence::Growing {
            axis: axis(),
            increment: value("increment"),
            max: value("max"),
        },
        "bounded" => Recurrence::Bounded { axis: axis(), max: value("max") },
        _ => Recurrence::Invariant,
    }
}

fn effect(field: &Field) -> Option<usize> {
    field
        .only("retry speculation_safety")
        .need("retry")
        .choice("pure idempotent transactional non_retryable");
    let safety = field.get("speculation_safety")?;
    let kind = safety.tagged(&[("none", ""), ("clonable", ""), ("rewindable", "max_depth")]);
    (kind == "rewindable").then(|| safety.need("max_depth").count())
}

fn serving(field: &Field) -> Serving {
    field.only("active done accepted_len state_service");
    Serving {
        active: field.need("active").name(),
        done: field.need("done").name(),
        accepted_len: field.optional("accepted_len", Field::name),
        groups: field.need("state_service").only("groups").or_empty("groups").map(group),
        origin: field.origin(),
    }
}

/// Groups may have fields and kinds that only a server reads.
fn group(field: &Field) -> Group {
    let port = |port: &Field| GroupPort {
        input: port.optional("input", Field::name),
        output: port.optional("output", Field::name),
        read_only: port.get("access").is_some_and(|access| access.node.text() == Some("read_only")),
    };
    Group {
        sequence_axis: field.optional("sequence_axis", Field::count),
        logical_lengths: field.optional("logical_lengths", Field::name),
        has_checkpoint: field.get("checkpoint").is_some(),
        ports: field.or_empty("ports").map(|cells| cells.map(port)),
        update: field.optional("update", |update| Update {
            kind: update.need("kind").name(),
            write_indices: update.optional("write_indices", Field::name),
            capacity: update.optional("capacity", Field::name),
            write_indices_ports: update.or_empty("write_indices_ports").map(Field::name),
        }),
    }
}
