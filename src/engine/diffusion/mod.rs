//! What an export needs beside its graphs: its inputs, its scheduler, and the small steps between the graphs.

mod inputs;
mod schedule;
mod settings;
mod solver;

pub use inputs::prepare;
pub use schedule::Scheduler;
pub use settings::Setting;

use super::run::Run;
use crate::{
    format::onnx::{Model, Signature},
    graph::workflow::{Invoke, Package},
    tensor::{DType, Tensor},
};

fn port_type(model: &Model, port: &str) -> Signature {
    model.graph.input.iter().find(|input| input.name() == port).map(|input| input.signature()).unwrap_or_default()
}

fn port_of(package: &Package, component: &str, port: &str) -> Signature {
    package
        .component_named(component)
        .and_then(|id| package.graph(id))
        .map(|model| port_type(model, port))
        .unwrap_or_default()
}

/// Exporters differ in their ports' dtypes, in the rank of a single number, and in whether the batch is fixed at 2.
pub fn at_port(model: &Model, port: &str, tensor: &Tensor) -> Tensor {
    let Signature { dtype, shape } = port_type(model, port);
    let mut tensor = tensor.cast(dtype.unwrap_or(tensor.dtype()));
    let Some(shape) = shape else { return tensor };
    if tensor.len() == 1 {
        tensor = tensor.strided(vec![1; shape.len()], 0, &vec![0; shape.len()]);
    }
    match (shape.first().and_then(|batch| batch.fixed()), tensor.shape().first()) {
        (Some(2), Some(1)) => Tensor::concat(&[&tensor, &tensor], 0),
        _ => tensor,
    }
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    let mut numbers = Vec::with_capacity(tensor.len());
    tensor.for_each_f64(|x| numbers.push(x));
    numbers
}

fn floats(shape: &[usize], numbers: impl IntoIterator<Item = f64>) -> Tensor {
    Tensor::from_f32(shape.to_vec(), numbers.into_iter().map(|x| x as f32))
}

fn each(tensor: &Tensor, change: impl Fn(f64) -> f64) -> Tensor {
    floats(tensor.shape(), numbers(tensor).into_iter().map(change))
}

/// Runs a built-in component.
pub fn run<'a>(
    package: &Package,
    run: &Run,
    invoke: &Invoke,
    given: &dyn Fn(&str) -> Option<&'a Tensor>,
) -> Result<Vec<Tensor>, String> {
    let (export, scheduler) = package.export().zip(run.scheduler.as_deref()).ok_or("it runs only in an export")?;
    let input = |port: &str| given(port).ok_or_else(|| format!("its port `{port}` is not bound"));
    let number = |port: &str| {
        input(port)?.scalars().next().map(|x| x.to_f64()).ok_or_else(|| format!("its port `{port}` is empty"))
    };
    let alike = |port: &str, other: &Tensor| match input(port)? {
        tensor if tensor.shape() == other.shape() => Ok(tensor),
        tensor => Err(format!("`{port}` is {tensor}, but must have the shape of {other}")),
    };
    let at_step =
        || solver::Step::new(scheduler, numbers(input("timesteps")?), numbers(input("sigmas")?), number("step")?);
    let made = match &*invoke.name {
        "schedule" => scheduler.start(input("noise")?),
        "model_input" => {
            let step = at_step()?;
            vec![
                ("sample", each(input("latent")?, |x| x * step.input_scale())),
                ("timestep", floats(&[1], [step.timestep()])),
            ]
        }
        "scheduler" => {
            let latent = input("latent")?;
            at_step()?.advance(
                latent,
                alike("estimate", latent)?,
                input("history")?,
                input("first_latent")?,
                input("step_noise")?,
            )
        }
        "guidance" => {
            let (conditional, scale) = (input("conditional")?, number("scale")?.max(1.0));
            let pairs = numbers(alike("unconditional", conditional)?).into_iter().zip(numbers(conditional));
            vec![(
                "guided",
                floats(conditional.shape(), pairs.map(|(plain, prompted)| plain + scale * (prompted - plain))),
            )]
        }
        "guidance_embedding" => {
            let width = port_of(package, "unet", "timestep_cond").shape.and_then(|shape| shape.last()?.fixed());
            let width = width
                .filter(|width| (4..1 << 16).contains(width))
                .ok_or("the UNet's port `timestep_cond` declares no width")?;
            vec![("timestep_cond", guidance_embedding(number("scale")?, width))]
        }
        "join_encoders" => {
            let [first, second, pooled] =
                [input("first")?, input("second")?, input("pooled")?].map(|tensor| tensor.cast(DType::F32));
            if first.rank() != 3 || !first.joins(&second, 2) {
                return Err(format!("the encoders give {first} and {second}, which do not join"));
            }
            let kept = |tensor: Tensor| if number("is_zero") == Ok(1.0) { each(&tensor, |_| 0.0) } else { tensor };
            vec![("states", kept(Tensor::concat(&[&first, &second], 2))), ("text_embeds", kept(pooled))]
        }
        "pair" => match (input("first")?, input("second")?) {
            (first, second) if first.rank() > 0 && first.joins(second, 0) => {
                vec![("both", Tensor::concat(&[first, second], 0))]
            }
            (first, second) => return Err(format!("{first} and {second} do not make one batch")),
        },
        "unpair" => match input("both")? {
            both if both.shape().first() == Some(&2) => {
                vec![("first", both.slice(0, 0..1)), ("second", both.slice(0, 1..2))]
            }
            other => return Err(format!("the UNet gives {other} for a batch of 2")),
        },
        "unscale" => vec![("latent_sample", each(input("latent")?, |x| x / export.scaling_factor))],
        "to_picture" => vec![("picture", each(input("sample")?, |x| (x / 2.0 + 0.5).clamp(0.0, 1.0)))],
        other => return Err(format!("there is no built-in component `{other}`")),
    };
    let find = |port: &str| made.iter().find(|(name, _)| *name == port).map(|(_, tensor)| tensor.clone());
    invoke.outputs.iter().map(|(port, _)| find(port).ok_or_else(|| format!("it has no port `{port}`"))).collect()
}

/// All the sines, then all the cosines, and a zero if the width is odd.
fn guidance_embedding(scale: f64, width: usize) -> Tensor {
    let half = width / 2;
    let angles = || (0..half).map(move |at| 1000.0 * (scale - 1.0) * 10000f64.powf(-(at as f64) / (half - 1) as f64));
    floats(&[1, width], angles().map(f64::sin).chain(angles().map(f64::cos)).chain([0.0]).take(width))
}
