//! The rules of a workflow.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[
    &VERSION_FEATURE,
    &MODEL_IO,
    &UNKNOWN_DTYPE,
    &RANK_SHAPE,
    &BATCH_LAYOUT,
    &REQUEST_ROLE,
    &OPTIONAL_WITHOUT_DEFAULT,
    &BAD_DEFAULT,
    &PRESENCE,
    &UNGUARDED_OPTIONAL,
    &VALUE_RANGE,
    &MEDIA,
    &COMPONENT_NAME,
    &ARTIFACT_PATH,
    &ADAPTER_ABI,
    &COMPONENT_CONTRACT,
    &EFFECT,
    &ROW_SCOPE,
    &STATE_AXIS,
    &STATE_LIFETIME,
    &STATE_GROUP,
    &SERVING,
    &MISSING_CAPABILITY,
    &EMPTY_STEPS,
    &UNKNOWN_COMPONENT,
    &UNKNOWN_PORT,
    &MISSING_PORT,
    &BINDING_PORT,
    &UNDEFINED_VALUE,
    &REDEFINED_VALUE,
    &CONTRACT_MISMATCH,
    &CONTROL_TYPE,
    &ITERATION,
    &UNKNOWN_CELL,
    &UNREAD_STATE,
    &STATE_MISMATCH,
    &BRANCH_OUTPUTS,
    &UNKNOWN_OUTPUT,
    &EMIT_LAYOUT,
    &EMIT_AXIS,
    &EMIT_FAMILY,
    &ARTIFACT_MISSING,
    &ARTIFACT_ESCAPE,
    &GRAPH_UNREADABLE,
    &GRAPH_MISMATCH,
];

pub static VERSION_FEATURE: Rule = Rule {
    id: "workflow/version-feature",
    fires_when: "`family` is not on every output exactly from v1.5, `publication_mode` is not present exactly from \
        v1.7, or `stream`, `retract` or `finalize` is used before v1.5.",
    protects: "A reader of the declared version must understand the whole document.",
    usual_cause: "`schema_version` was changed without the fields that come with it.",
    mend: "Add or remove the field, or declare the version that the document follows.",
};

pub static MODEL_IO: Rule = Rule {
    id: "workflow/model-io",
    fires_when: "`model.io` stands beside a workflow.",
    protects: "Two descriptions of the same ports could disagree.",
    usual_cause: "Metadata converted from the single-model form kept its old section.",
    mend: "Delete `model.io`; the workflow's contracts say the same.",
};

pub static UNKNOWN_DTYPE: Rule = Rule {
    id: "workflow/unknown-dtype",
    fires_when: "An input, output, port or cell has a dtype that the format lacks.",
    protects: "Every host must be able to hold every tensor.",
    usual_cause: "`float64`, `float` or `string`.",
    mend: "Use `bool`, a sized integer, `float32`, `float16`, `bfloat16` or a float8 type, and cast inside the graph.",
};

pub static RANK_SHAPE: Rule = Rule {
    id: "workflow/rank-shape",
    fires_when: "A contract's `rank` is not the length of its `shape`.",
    protects: "No tensor could satisfy both.",
    usual_cause: "An axis was added to `shape` alone.",
    mend: "Make them agree, or leave `rank` out.",
};

pub static BATCH_LAYOUT: Rule = Rule {
    id: "workflow/batch-layout",
    fires_when: "A `request_expanded` layout has `factor: 0`.",
    protects: "Each request owns `factor` rows, so zero leaves it none.",
    usual_cause: "A placeholder that was never filled in.",
    mend: "Give the number of rows per request: 2 for a guidance pair.",
};

pub static REQUEST_ROLE: Rule = Rule {
    id: "workflow/request-role",
    fires_when: "An input with `source: request` has an `opaque` role.",
    protects: "A host fills request inputs by role, and cannot fill one that has none.",
    usual_cause: "An application's own input was marked as coming from the request.",
    mend: "Give it a `runtime` role, or make its source `application`.",
};

pub static OPTIONAL_WITHOUT_DEFAULT: Rule = Rule {
    id: "workflow/optional-without-default",
    fires_when: "An input with `required: false` has neither `default` nor `present_as`.",
    protects: "Steps that read it would have nothing to read.",
    usual_cause: "The default was removed but the input left optional.",
    mend: "Add a `default`, add `present_as` and branch on it, or make the input required.",
};

pub static BAD_DEFAULT: Rule = Rule {
    id: "workflow/bad-default",
    fires_when: "A default has an element that does not fit the dtype, a length that misses a fixed shape, or no \
        shape to fill.",
    protects: "The default would fail only in a run that relies on it.",
    usual_cause: "`1.0` for an integer, `0` for a bool, or a list that is one short.",
    mend: "Give one scalar of the input's type, or a flat list with one entry per element.",
};

pub static PRESENCE: Rule = Rule {
    id: "workflow/presence",
    fires_when: "`present_as` is blank or already a name, or its input cannot be absent: it is required, has a \
        default, or is not an `application` input or a `media`, `constraint` or `session_id` request.",
    protects: "A flag that can never be false hides a dead branch.",
    usual_cause: "`required` is true unless it is set to false.",
    mend: "Set `required: false`, remove the default, and give the flag a new name.",
};

pub static UNGUARDED_OPTIONAL: Rule = Rule {
    id: "workflow/unguarded-optional",
    fires_when: "An input with `present_as` is read outside the `true` arm of a branch on its flag.",
    protects: "A run without the input would read a value that does not exist.",
    usual_cause: "The step was moved out of its branch, or put in the `false` arm.",
    mend: "Read it inside the `true` arm and pass the result out through the branch's `outputs`.",
};

pub static VALUE_RANGE: Rule = Rule {
    id: "workflow/value-range",
    fires_when: "An `image` output has no `value_range`, or an output that is neither image nor video has one.",
    protects: "A host that guesses the range gives washed-out or black pictures.",
    usual_cause: "The output's role was changed alone.",
    mend: "Declare `zero_to_one`, `negative_one_to_one` or `zero_to_255` on images, and nowhere else but video.",
};

pub static MEDIA: Rule = Rule {
    id: "workflow/media",
    fires_when: "`media` is on an output that is not audio, lacks a sample rate or channel count above zero, or asks \
        for WAV from a dtype that does not suit its stage.",
    protects: "Sound cannot be encoded or played without these.",
    usual_cause: "A block copied from another output.",
    mend: "Give `sample_rate_hz` and `channels`. WAV needs floats before the adapter, and `uint8` after it.",
};

pub static COMPONENT_NAME: Rule = Rule {
    id: "workflow/component-name",
    fires_when: "A component's name is blank or has a dot.",
    protects: "Hosts join component and port names with a dot.",
    usual_cause: "The name was taken from a module path or a file.",
    mend: "Use underscores.",
};

pub static ARTIFACT_PATH: Rule = Rule {
    id: "workflow/artifact-path",
    fires_when: "A path is blank, absolute, or climbs out of the package through `..`.",
    protects: "A package must be movable, and must not reach other files on the machine.",
    usual_cause: "A path from the exporter's machine.",
    mend: "Put the file inside the package and give its relative path.",
};

pub static ADAPTER_ABI: Rule = Rule {
    id: "workflow/adapter-abi",
    fires_when: "`manifest.adapter_abis` does not list an adapter's ABI at its version.",
    protects: "A host reads the manifest to learn whether it can run the package at all.",
    usual_cause: "An adapter was added or its version raised without the manifest.",
    mend: "List the ABI with the same version text as the component.",
};

pub static COMPONENT_CONTRACT: Rule = Rule {
    id: "workflow/component-contract",
    fires_when: "A component's `contract` has a blank id or version, binds a port that is not declared, differs from \
        its adapter's ABI or lacks a role that its action needs; or an overridable component is not ONNX or has no \
        contract.",
    protects: "Adapters and replacements find their ports through the contract.",
    usual_cause: "A port was renamed but its binding was not.",
    mend: "Bind each role to a declared port of the right direction.",
};

pub static EFFECT: Rule = Rule {
    id: "workflow/effect",
    fires_when: "A component names an effect that `effects` does not declare, or a rewindable effect has `max_depth: \
        0`.",
    protects: "A host must know what is safe to retry or to run ahead.",
    usual_cause: "A typo, or a deleted declaration.",
    mend: "Declare the effect, and use `kind: none` for one that cannot be rewound.",
};

pub static ROW_SCOPE: Rule = Rule {
    id: "workflow/row-scope",
    fires_when: "A component with effects or cached state has a port with a request axis but no `row_scope`, or \
        `row_scope.axis` is not the request axis of its ports.",
    protects: "When a request leaves a batch, the host must know which rows to drop.",
    usual_cause: "Effects were added to a batched component.",
    mend: "Add `row_scope` with the axis on which the ports have their rows.",
};

pub static STATE_AXIS: Rule = Rule {
    id: "workflow/state-axis",
    fires_when: "A `growing` or `bounded` cell names an axis that it does not have.",
    protects: "The recurrence is checked on that axis at every iteration.",
    usual_cause: "Axes counted from 1.",
    mend: "Count axes from 0.",
};

pub static STATE_LIFETIME: Rule = Rule {
    id: "workflow/state-lifetime",
    fires_when: "A cell's `management`, `release_boundary`, `scope`, `session` and `service_group` do not fit \
        together, or a cell that the workflow does not manage is published without a checkpoint.",
    protects: "State must have one owner, who knows when to free it.",
    usual_cause: "`management` was changed alone.",
    mend: "Give `release_boundary` exactly to cells managed by `runtime` or `external`, and publish a value computed \
        from such a cell, not the cell.",
};

pub static STATE_GROUP: Rule = Rule {
    id: "workflow/state-group",
    fires_when: "A cell and its service group disagree, or the group names a cell, component or port that does not \
        exist or does not fit its `update`.",
    protects: "The server lays out and updates its cache from the group alone.",
    usual_cause: "A cache port or cell was renamed, or the sequence axis moved.",
    mend: "Make the group's `sequence_axis`, `update` and `ports` describe the cells as they are.",
};

pub static SERVING: Rule = Rule {
    id: "workflow/serving",
    fires_when: "`serving` has no groups or no `accepted_len`, or one of its values does not have requests on axis 0.",
    protects: "A server needs these per request to schedule a batch.",
    usual_cause: "A contract without `batch_layout`.",
    mend: "Add the missing part, and mark the values `request_aligned` on axis 0.",
};

pub static MISSING_CAPABILITY: Rule = Rule {
    id: "workflow/missing-capability",
    fires_when: "`manifest.capabilities` is present and lacks one that the workflow uses.",
    protects: "A host reads the list to learn whether it can run the package at all.",
    usual_cause: "A loop, an emit or a carry was added by hand.",
    mend: "Add the named capability to the list.",
};

pub static EMPTY_STEPS: Rule = Rule {
    id: "workflow/empty-steps",
    fires_when: "A `steps` list or a branch's `cases` is empty.",
    protects: "An empty body is nearly always an editing mistake.",
    usual_cause: "The last step was deleted, or indented under another parent.",
    mend: "Add a step, or remove what encloses it. Only `setup` may be empty.",
};

pub static UNKNOWN_COMPONENT: Rule = Rule {
    id: "workflow/unknown-component",
    fires_when: "An invoke names a component that is not declared.",
    protects: "There is nothing to run.",
    usual_cause: "A typo, or a renamed component.",
    mend: "Use a name from `components`.",
};

pub static UNKNOWN_PORT: Rule = Rule {
    id: "workflow/unknown-port",
    fires_when: "An invoke binds a port that its component does not declare.",
    protects: "The value would go nowhere, or come from nowhere.",
    usual_cause: "Port and value are the wrong way round; a binding reads `port: value`.",
    mend: "Use a port of the component, or declare it.",
};

pub static MISSING_PORT: Rule = Rule {
    id: "workflow/missing-port",
    fires_when: "An invoke leaves a declared input or output port unbound.",
    protects: "A forgotten port would surface only at run time.",
    usual_cause: "A port was added to the component but not to each of its steps.",
    mend: "Bind the port, or mark its contract `optional: true`.",
};

pub static BINDING_PORT: Rule = Rule {
    id: "workflow/binding-port",
    fires_when: "An invoke of a `binding` component binds an output port but not the input port of the same name.",
    protects: "A binding only passes tensors through, name for name.",
    usual_cause: "Its ports were named as if it computed something.",
    mend: "Give the input and the output port the same name.",
};

pub static UNDEFINED_VALUE: Rule = Rule {
    id: "workflow/undefined-value",
    fires_when: "A name is read where it is not visible.",
    protects: "Every value must exist before it is read, on every path.",
    usual_cause: "A typo, steps in the wrong order, or a value from inside a loop body or a branch arm.",
    mend: "Define it earlier. Carry it out of a loop in a cell, or out of a branch through `outputs`.",
};

pub static REDEFINED_VALUE: Rule = Rule {
    id: "workflow/redefined-value",
    fires_when: "A name is defined where it is already visible.",
    protects: "Each value has one producer, which is what makes a run traceable.",
    usual_cause: "A step was copied and kept its output names, or two loops carry one cell.",
    mend: "Give the new value another name.",
};

pub static CONTRACT_MISMATCH: Rule = Rule {
    id: "workflow/contract-mismatch",
    fires_when: "A value and its port or output, or two sources of one join, differ in dtype, rank or a fixed \
        dimension.",
    protects: "The run would fail at that step, perhaps minutes in.",
    usual_cause: "One component was exported again at another precision or size.",
    mend: "Correct the contract that is wrong, or put a cast between them.",
};

pub static CONTROL_TYPE: Rule = Rule {
    id: "workflow/control-type",
    fires_when: "A value that steers a loop, branch or emit has the wrong dtype or shape.",
    protects: "Control values are read by the host, which converts nothing.",
    usual_cause: "A per-row value where a single one is needed, or an integer for a bool.",
    mend: "Counts are one integer, a predicate one bool or integer, masks bool of rank 0 or 1, and lengths integers \
        of rank 0 or 1.",
};

pub static ITERATION: Rule = Rule {
    id: "workflow/iteration",
    fires_when: "A loop's iteration contract is not `int64` of rank 0, or of rank 1 with a shape.",
    protects: "The host builds this tensor itself.",
    usual_cause: "The contract was copied from the port that reads it.",
    mend: "Use `int64` with shape `[]`, `[1]` or `[batch]`, and cast in a graph.",
};

pub static UNKNOWN_CELL: Rule = Rule {
    id: "workflow/unknown-cell",
    fires_when: "A loop carries a cell that `state` does not declare.",
    protects: "A carry needs the cell's contract and recurrence.",
    usual_cause: "A typo, or a value's name in place of a cell's.",
    mend: "Declare the cell under `state`.",
};

pub static UNREAD_STATE: Rule = Rule {
    id: "workflow/unread-state",
    fires_when: "A loop updates a cell that no step reads, in the loop or after it. A warning.",
    protects: "State that is never fed back has no effect, as when a KV cache is filled and the next step still gets \
        the empty one.",
    usual_cause: "A step reads the cell's initializer in place of the cell.",
    mend: "Bind the cell to the port that should get it, or drop the cell.",
};

pub static STATE_MISMATCH: Rule = Rule {
    id: "workflow/state-mismatch",
    fires_when: "A cell's initializer, `initial` or `next` differs from the cell in dtype, rank or a fixed dimension.",
    protects: "A cell keeps its type from one iteration to the next.",
    usual_cause: "The wrong value is carried, or a growing cell is declared `invariant`.",
    mend: "Carry the right value, or declare the axis that changes as `growing` or `bounded`.",
};

pub static BRANCH_OUTPUTS: Rule = Rule {
    id: "workflow/branch-outputs",
    fires_when: "A join does not name exactly one source for each arm of its branch.",
    protects: "The joined value must exist whichever arm runs.",
    usual_cause: "An arm was added without its source.",
    mend: "Give the join the same keys as `cases`, and a `default` exactly if the branch has one.",
};

pub static UNKNOWN_OUTPUT: Rule = Rule {
    id: "workflow/unknown-output",
    fires_when: "An emit names an output that is not declared.",
    protects: "Callers learn what to expect from `outputs`.",
    usual_cause: "A typo, or `value` and `output` swapped.",
    mend: "Use a name from `outputs`.",
};

pub static EMIT_LAYOUT: Rule = Rule {
    id: "workflow/emit-layout",
    fires_when: "An emit is per row but its output or value has no request axis, or the value's `batch_layout` is not \
        the output's.",
    protects: "Rows must reach the request that they belong to.",
    usual_cause: "A contract without `batch_layout`, which means `shared`.",
    mend: "Give value and output the same `request_aligned` layout.",
};

pub static EMIT_AXIS: Rule = Rule {
    id: "workflow/emit-axis",
    fires_when: "An append or a cut is on an axis that the output lacks, or, from v1.1, on a value of rank 4 or more \
        with no `axis`.",
    protects: "The default is the last axis, which for a picture is its width and is seldom meant.",
    usual_cause: "An emit of latents or frames written without `axis`.",
    mend: "Name the axis that grows.",
};

pub static EMIT_FAMILY: Rule = Rule {
    id: "workflow/emit-family",
    fires_when: "An emit's mode or `stream` does not suit the output's `family`.",
    protects: "Callers consume each family differently.",
    usual_cause: "The mode was changed alone.",
    mend: "Use `replace` or `append` for `materialized` outputs, and `event` for `events`.",
};

pub static ARTIFACT_MISSING: Rule = Rule {
    id: "workflow/artifact-missing",
    fires_when: "A path, or a graph's external data, is not a readable regular file that holds what the graph expects \
        of it.",
    protects: "Only running needs the graphs, but it needs them whole.",
    usual_cause: "Only the metadata was downloaded, or a graph was copied without its data file.",
    mend: "Fetch the file. `check --metadata-only` judges a package without its graphs.",
};

pub static ARTIFACT_ESCAPE: Rule = Rule {
    id: "workflow/artifact-escape",
    fires_when: "A path, or a graph's external data, resolves outside the package.",
    protects: "A package must not reach other files on the machine. In a Hugging Face cache, the repository's `blobs` \
        count as inside.",
    usual_cause: "A symbolic link to a model kept elsewhere.",
    mend: "Copy the file into the package, or use a hard link.",
};

pub static GRAPH_UNREADABLE: Rule = Rule {
    id: "workflow/graph-unreadable",
    fires_when: "A graph does not parse as an ONNX model.",
    protects: "ONNX Runtime would refuse it too, with less to say.",
    usual_cause: "A download that was cut, or a Git LFS pointer in place of the file.",
    mend: "Fetch the file again; in a clone, run `git lfs pull`.",
};

pub static GRAPH_MISMATCH: Rule = Rule {
    id: "workflow/graph-mismatch",
    fires_when: "A declared or bound port is not in the graph or contradicts it, or a step leaves a graph input \
        unbound.",
    protects: "The metadata must describe the graph that will run.",
    usual_cause: "The graph was exported again with other names, precision or sizes.",
    mend: "Make the ports agree with the graph, whose side the message gives.",
};
