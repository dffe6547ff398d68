//! The workflow of a Stable Diffusion export. Its inputs and built-in components are in `engine::diffusion`.

use std::{collections::HashMap, fs, path::Path, sync::Arc};

use serde_json::{Map, Value, json};

use super::{BUILT_IN, Lowered, emit, input, output};
use crate::{
    finding::Finding,
    format::{
        diffusers::{Export, Family},
        files::has_extension,
        onnx::Model,
        workflow::Folder,
    },
    graph::workflow::Package,
};

type Models = HashMap<&'static str, Arc<Model>>;

impl Package {
    /// Refuses a folder of which a graph cannot be read, since the graphs' ports shape the workflow.
    pub fn of_export(path: &Path) -> Result<Self, Vec<Finding>> {
        let export = Export::read(Folder::new(path)).map_err(|finding| vec![finding])?;
        let second_encoder = (export.family == Family::Xl).then_some("text_encoder_2");
        let (mut models, mut faults) = (Models::new(), Vec::new());
        for name in ["text_encoder", "unet", "vae_decoder"].into_iter().chain(second_encoder) {
            open_graph(&export.folder, name)
                .map_or_else(|fault| faults.push(fault), |model| _ = models.insert(name, Arc::new(model)));
        }
        if models.is_empty() && is_pytorch(path) {
            let help = format!("export it first: optimum-cli export onnx --model {} NEW_FOLDER", path.display());
            return Err(vec![
                Finding::error("export/pytorch", "this folder has PyTorch weights and no ONNX graphs").help(help),
            ]);
        } else if !faults.is_empty() {
            return Err(faults);
        }
        let workflow = workflow(&export, &models).map_err(|finding| vec![finding])?;
        let mut package =
            Self::lowering(workflow, export.folder.clone(), models, Lowered::Export(export.into())).with_files();
        package.file_findings.iter_mut().for_each(|(_, finding)| *finding = finding.clone().unplaced());
        Ok(package)
    }
}

fn open_graph(folder: &Folder, component: &str) -> Result<Model, Finding> {
    let name = format!("{component}/model.onnx");
    let opened = match folder.resolve(Path::new(&name)) {
        Ok(path) => Model::open(&path).map_err(|why| format!("cannot be read: {why}")),
        Err(why) => Err(why.to_string()),
    };
    opened.map_err(|why| Finding::error("export/file", format!("the graph `{name}` {why}")).about(component))
}

fn is_pytorch(folder: &Path) -> bool {
    let mut files = fs::read_dir(folder.join("unet")).into_iter().flatten().flatten().map(|entry| entry.path());
    files.any(|file| has_extension(&file, "safetensors") || has_extension(&file, "bin"))
}

/// The ports are `port=value`, or a name that is both.
fn invoke(component: &str, inputs: &str, outputs: &str) -> Value {
    let bind = |word: &str| {
        word.split_once('=').map_or((word.into(), word.into()), |(port, value)| (port.into(), value.into()))
    };
    let [inputs, outputs] =
        [inputs, outputs].map(|ports| ports.split_whitespace().map(bind).collect::<Map<String, Value>>());
    json!({"kind": "invoke", "component": component, "inputs": inputs, "outputs": outputs})
}

fn contract(dtype: &str, shape: &str) -> Value {
    json!({"dtype": dtype, "shape": shape.split(' ').map(|dim| dim.parse::<u64>().map_or(dim.into(), Value::from)).collect::<Value>()})
}

/// By its usual name, or else the first.
fn output_port<'a>(model: &'a Model, usual: &'a str) -> &'a str {
    let names = || model.graph.output.iter().map(|port| port.name());
    names().find(|&name| name == usual).or(names().next()).unwrap_or(usual)
}

/// SDXL reads each encoder before its last layer.
fn penultimate_states(models: &Models, encoder: &str) -> Result<String, Finding> {
    let ports = models[encoder].graph.output.iter();
    let mut layers: Vec<u64> =
        ports.filter_map(|port| port.name().strip_prefix("hidden_states.")?.parse().ok()).collect();
    layers.sort_unstable();
    let missing = || {
        Finding::error("export/file", format!("`{encoder}` has no outputs `hidden_states.N`, which SDXL needs"))
            .about(encoder)
    };
    layers.iter().rev().nth(1).map(|layer| format!("hidden_states.{layer}")).ok_or_else(missing)
}

/// The steps that turn `{side}_tokens` into `{side}_states`.
fn encode(export: &Export, models: &Models, side: &str) -> Result<Vec<Value>, Finding> {
    if export.family != Family::Xl {
        let port = output_port(&models["text_encoder"], "last_hidden_state");
        return Ok(vec![invoke("text_encoder", &format!("input_ids={side}_tokens"), &format!("{port}={side}_states"))]);
    }
    let (first, second) = (penultimate_states(models, "text_encoder")?, penultimate_states(models, "text_encoder_2")?);
    let zeroing = if side == "negative" { "is_zero=negative_is_zero" } else { "" };
    Ok(vec![
        invoke("text_encoder", &format!("input_ids={side}_tokens"), &format!("{first}={side}_states_1")),
        invoke(
            "text_encoder_2",
            &format!("input_ids={side}_tokens_2"),
            &format!("{second}={side}_states_2 text_embeds={side}_pooled_2"),
        ),
        invoke(
            "join_encoders",
            &format!("first={side}_states_1 second={side}_states_2 pooled={side}_pooled_2 {zeroing}"),
            &format!("states={side}_states text_embeds={side}_pooled"),
        ),
    ])
}

fn workflow(export: &Export, models: &Models) -> Result<Value, Finding> {
    let is_xl = export.family == Family::Xl;
    let embeds_guidance = models["unet"].graph.input.iter().any(|port| port.name() == "timestep_cond");
    let sample = models["unet"].graph.input.iter().find(|port| port.name() == "sample");
    let is_paired = sample.and_then(|port| port.signature().shape?.first()?.fixed()) == Some(2);
    let unet = |side: &str, result: &str| {
        let added = if is_xl { format!("text_embeds={side}_pooled time_ids") } else { String::new() };
        let inputs = format!(
            "sample timestep encoder_hidden_states={side}_states {added} {}",
            if embeds_guidance { "timestep_cond" } else { "" }
        );
        invoke("unet", &inputs, &format!("{}={result}", output_port(&models["unet"], "out_sample")))
    };
    let (latent, stack) =
        (contract("float32", "1 4 h w"), |rows: &str| contract("float32", &format!("{rows} 1 4 h w")));
    let (flag, tokens) = (contract("bool", "1"), contract("int64", "1 tokens"));
    let mut inputs = vec![
        ("prompt_tokens", tokens.clone()),
        ("noise", latent.clone()),
        ("step_noise", stack("rows")),
        ("guidance_scale", contract("float32", "1")),
        ("active", flag.clone()),
    ];
    let mut setup = [vec![emit("prompt_tokens", "prompt_tokens")], encode(export, models, "prompt")?].concat();
    let mut body = vec![invoke("model_input", "latent=latent_state timesteps sigmas step", "sample timestep")];
    if is_xl {
        inputs.extend([("prompt_tokens_2", tokens.clone()), ("time_ids", contract("float32", "1 6"))]);
    }
    if embeds_guidance {
        setup.push(invoke("guidance_embedding", "scale=guidance_scale", "timestep_cond"));
        body.extend(match is_paired {
            true => vec![unet("prompt", "both"), invoke("unpair", "both", "second=estimate")],
            false => vec![unet("prompt", "estimate")],
        });
    } else {
        inputs.extend([("negative_tokens", tokens.clone()), ("is_guided", flag.clone())]);
        inputs
            .extend([("negative_tokens_2", tokens.clone()), ("negative_is_zero", flag)].into_iter().filter(|_| is_xl));
        setup.extend(encode(export, models, "negative")?);
        let mut guided = vec![invoke("guidance", "unconditional conditional scale=guidance_scale", "guided")];
        if is_paired {
            let pair =
                |of| invoke("pair", &format!("first=negative_{of} second=prompt_{of}"), &format!("both=both_{of}"));
            setup.extend(["states"].into_iter().chain(is_xl.then_some("pooled")).map(pair));
            body.extend([unet("both", "both"), invoke("unpair", "both", "first=unconditional second=conditional")]);
        } else {
            body.push(unet("prompt", "conditional"));
            guided.insert(0, unet("negative", "unconditional"));
        }
        body.push(json!({
            "kind": "branch",
            "predicate": "is_guided",
            "cases": {"true": {"kind": "sequence", "steps": guided}},
            "default": {"kind": "sequence", "steps": []},
            "outputs": {"estimate": {"cases": {"true": "guided"}, "default": "conditional"}},
        }));
    }
    setup.extend([
        invoke("schedule", "noise", "timesteps sigmas step_count start=start_latent history=empty_history"),
        emit("timesteps", "timesteps"),
    ]);
    body.push(invoke(
        "scheduler",
        "latent=latent_state estimate history first_latent timesteps sigmas step step_noise",
        "next_latent next_history next_first_latent stacked",
    ));
    body.push(json!({"kind": "emit", "value": "stacked", "output": "latent_steps", "mode": "append", "axis": 0}));
    let cells = [
        ("latent_state", &latent, "start_latent", "next_latent"),
        ("history", &stack("kept"), "empty_history", "next_history"),
        ("first_latent", &latent, "start_latent", "next_first_latent"),
    ];
    let cell = |&(name, contract, start, _): &(&str, &Value, &str, &str)| {
        (
            name.to_owned(),
            json!({"contract": contract, "scope": "invocation", "initializer": start, "recurrence": {"kind": "invariant"}}),
        )
    };
    let decoder = &models["vae_decoder"];
    let steps = [
        json!({
            "kind": "loop", "setup": setup, "steps": body, "continue_when": "active", "max_iterations": "step_count",
            "iteration": {"value": "step", "contract": contract("int64", "1")},
            "carried": cells.map(|(cell, .., next)| json!({"cell": cell, "next": next})),
        }),
        emit("latent_state", "latents"),
        invoke("unscale", "latent=latent_state", "latent_sample"),
        invoke("vae_decoder", "latent_sample", &format!("{}=decoder_output", output_port(decoder, "sample"))),
        invoke("to_picture", "sample=decoder_output", "picture"),
        emit("picture", "image"),
    ];
    let graphs = models.keys().map(|name| {
        (name.to_string(), json!({"implementation": {"kind": "onnx", "artifact": format!("{name}/model.onnx")}}))
    });
    let optional = [
        ("join_encoders", is_xl),
        ("guidance_embedding", embeds_guidance),
        ("guidance", !embeds_guidance),
        ("pair", is_paired && !embeds_guidance),
        ("unpair", is_paired),
    ];
    let built_in = ["schedule", "model_input", "scheduler", "unscale", "to_picture"]
        .into_iter()
        .chain(optional.into_iter().filter_map(|(name, is_used)| is_used.then_some(name)));
    let built_in = built_in
        .map(|name| (name.to_owned(), json!({"implementation": {"kind": "adapter", "abi": BUILT_IN, "version": "1"}})));
    Ok(json!({
        "manifest": {},
        "inputs": inputs.into_iter().map(|(name, contract)| (name.to_owned(), input(contract))).collect::<Map<_, _>>(),
        "outputs": {
            "prompt_tokens": output(tokens),
            "timesteps": output(contract("float32", "steps")),
            "latent_steps": output(stack("steps")),
            "latents": output(latent.clone()),
            "image": {"contract": contract("float32", "1 3 height width"), "role": "image", "stage": "pre_adapter", "value_range": "zero_to_one"},
        },
        "components": graphs.chain(built_in).collect::<Map<_, _>>(),
        "state": cells.iter().map(cell).collect::<Map<_, _>>(),
        "steps": steps,
    }))
}
