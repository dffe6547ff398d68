//! What the user asks of a run, and which input each part of it goes to.

use std::{collections::BTreeMap, path::Path};

use crate::{
    engine::fold::Pin,
    finding::{Finding, did_you_mean, listed},
    format::{
        files, npy,
        workflow::{Input, InputSource, Name},
    },
    graph::workflow::Package,
    tensor::{DType, Literal, Tensor, element_count},
};

pub(super) const PROMPT_ROLES: [&str; 2] = ["prompt_tokens", "negative_prompt_tokens"];

/// Values are as typed: a literal, or the path of a `.npy` file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub inputs: Vec<(String, String)>,
    pub prompt: Option<String>,
    pub negative_prompt: Option<String>,
    pub seed: Option<String>,
    pub steps: Option<String>,
    pub guidance: Option<String>,
    /// For an export, as are the next two.
    pub size: Option<String>,
    pub scheduler: Option<String>,
    pub scheduler_config: Vec<(String, String)>,
    /// For a lone model: the shapes of the inputs that are made up.
    pub pins: Vec<Pin>,
    pub symbols: Vec<(String, usize)>,
}

pub enum Supplied {
    Tensor(Tensor),
    /// Shaped as a default would be.
    Scalar(Literal),
}

pub type Supply<'a> = BTreeMap<&'a str, Supplied>;
type NamedInput<'a> = (&'a Name, &'a Input);

pub fn input_fault(subject: &str, message: String) -> Finding {
    Finding::error("run/input", message).about(subject)
}

pub(super) fn conversion_help(wanted: Option<DType>, given: &Tensor) -> Option<String> {
    let dtype = wanted.filter(|&dtype| dtype != given.dtype())?;
    let import =
        if matches!(dtype, DType::BF16 | DType::F8E4M3 | DType::F8E5M2) { "`import ml_dtypes` and " } else { "" };
    Some(format!("nothing is converted for you; in NumPy, {import}save `array.astype(\"{dtype}\")`"))
}

impl Request {
    pub const FLAGS: [&str; 8] =
        ["prompt", "negative-prompt", "seed", "steps", "guidance", "size", "scheduler", "scheduler-config"];

    pub fn is_flag(name: &str) -> bool {
        Self::FLAGS.contains(&name)
    }

    /// Sets an input by its name, or by a flag's (`prompt`, `seed`), in place of whatever gave it a value before.
    pub fn set(&mut self, package: &Package, name: &str, value: String) -> Result<(), Finding> {
        if package.plan.is_lowered {
            return self.set_lowered(package, name, value);
        }
        let flags = [
            ("prompt", &PROMPT_ROLES[..1], &mut self.prompt),
            ("negative-prompt", &PROMPT_ROLES[1..], &mut self.negative_prompt),
            ("seed", &["seed"], &mut self.seed),
            ("steps", &["max_iterations", "max_output_tokens"], &mut self.steps),
            ("guidance", &["guidance_scale"], &mut self.guidance),
        ];
        let flag = flags.iter().position(|(flag, ..)| *flag == name);
        let (target, input) = match flag {
            Some(flag) => {
                by_role(package, name, flags[flag].1).or_else(|fault| by_name(package, name).or(Err(fault)))?
            }
            None => by_name(package, name)?,
        };
        self.inputs.retain(|(other, _)| by_name(package, other).is_ok_and(|(other, _)| other != target));
        let mut value = Some(value);
        for (flag, _, slot) in
            flags.into_iter().filter(|(_, roles, _)| input.role.is_some_and(|role| roles.contains(&role)))
        {
            *slot = if flag == name { value.take() } else { None };
        }
        self.inputs.extend(value.map(|value| (target.to_string(), value)));
        Ok(())
    }

    fn set_lowered(&mut self, package: &Package, name: &str, value: String) -> Result<(), Finding> {
        let is_input = package.workflow().inputs.contains_key(name);
        match name {
            _ if is_input || !Self::is_flag(name) => {
                by_name(package, name)?;
                self.inputs.retain(|(other, _)| other != name);
                self.inputs.push((name.into(), value));
            }
            "prompt" => self.prompt = Some(value),
            "negative-prompt" => self.negative_prompt = Some(value),
            "seed" => self.seed = Some(value),
            "steps" => self.steps = Some(value),
            "guidance" => self.guidance = Some(value),
            "size" => self.size = Some(value),
            "scheduler" => self.scheduler = Some(value),
            _ => {
                let pair = value.split_once('=').map(|(key, value)| (key.trim().into(), value.trim().into()));
                self.scheduler_config
                    .push(pair.ok_or_else(|| Finding::error("run/input", "write the setting as KEY=VALUE"))?);
            }
        }
        Ok(())
    }

    /// Refuses each flag that was given and is not among those that the kind of path takes.
    pub fn takes_only(&self, taken: &str, kind: &str) -> Result<(), Finding> {
        let options =
            [&self.prompt, &self.negative_prompt, &self.seed, &self.steps, &self.guidance, &self.size, &self.scheduler];
        let given = options.map(Option::is_some).into_iter().chain([
            !self.scheduler_config.is_empty(),
            !self.pins.is_empty(),
            !self.symbols.is_empty(),
        ]);
        let mut flags = Self::FLAGS.into_iter().chain(["pin", "dim"]).zip(given);
        match flags.find(|&(flag, is_given)| is_given && !taken.split(' ').any(|other| other == flag)) {
            Some((flag, _)) => {
                Err(Finding::error("run/input", format!("--{flag} has no meaning for {kind}"))
                    .about(format!("--{flag}")))
            }
            None => Ok(()),
        }
    }

    pub fn seed(&self) -> Result<u64, Finding> {
        let fault =
            |text| Finding::error("run/input", format!("--seed takes a whole number, not `{text}`")).about("--seed");
        self.seed
            .as_ref()
            .map_or(Ok(0), |text| text.trim().parse::<i128>().map(|seed| seed as u64).map_err(|_| fault(text)))
    }

    /// Each `--input` in its input's dtype. A lone scalar takes the shape of `like`.
    pub fn tensors<'a>(
        &self,
        package: &'a Package,
        like: impl Fn(&str) -> (DType, Vec<usize>),
    ) -> Result<BTreeMap<&'a str, Tensor>, Finding> {
        let mut tensors = BTreeMap::new();
        for (name, text) in self.inputs.iter().filter(|(name, _)| !name.is_empty()) {
            let ((name, input), (dtype, shape)) = (by_name(package, name)?, like(name));
            let fault = |why| {
                Finding::error(
                    "run/input",
                    format!("the input `{name}`, {}, cannot be `{text:.200}`: {why}", input.contract),
                )
                .about(&**name)
            };
            let supplied = if dtype == DType::String && !is_array_file(text) {
                Ok(Supplied::Tensor(strings(text, shape.clone())))
            } else {
                parse(text, dtype, name)
            };
            let tensor = supplied.and_then(|supplied| match supplied {
                Supplied::Tensor(tensor) => Ok(tensor),
                Supplied::Scalar(literal) => literal.to_tensor(dtype, shape),
            });
            if tensors.insert(&**name, tensor.map_err(fault)?).is_some() {
                return Err(fault("it is given twice".into()));
            }
        }
        Ok(tensors)
    }

    pub(super) fn supply<'a>(&self, package: &'a Package, warnings: &mut Vec<Finding>) -> Result<Supply<'a>, Finding> {
        self.takes_only("prompt negative-prompt seed steps guidance", "a package")?;
        let mut typed = Vec::new();
        for (name, text) in &self.inputs {
            typed.push((by_name(package, name)?, text));
        }
        for (flag, roles, text) in [
            ("seed", &["seed"][..], &self.seed),
            ("steps", &["max_iterations", "max_output_tokens"], &self.steps),
            ("guidance", &["guidance_scale"], &self.guidance),
        ] {
            if let Some(text) = text {
                typed.push((by_role(package, flag, roles)?, text));
            }
        }
        let mut supply = Supply::new();
        for ((name, input), text) in typed {
            let value = parse(text, input.contract.dtype.unwrap_or(DType::F32), name).map_err(|why| {
                let message = format!("the input `{name}`, {}, cannot be `{text:.200}`: {why}", input.contract);
                Finding::error("run/input", message).about(name.to_string()).at(&name.origin)
            })?;
            give(&mut supply, name, value)?;
        }
        self.supply_prompts(package, &mut supply, warnings)?;
        Ok(supply)
    }
}

pub(super) fn give<'a>(supply: &mut Supply<'a>, name: &'a Name, value: Supplied) -> Result<(), Finding> {
    match supply.insert(name, value) {
        None => Ok(()),
        Some(_) => {
            Err(Finding::error("run/input", format!("the input `{name}` is given twice")).about(name.to_string()))
        }
    }
}

/// A literal or a `.npy` file of the old tensor's dtype and shape. A lone scalar fills it.
pub fn replacement(text: &str, old: &Tensor) -> Result<Tensor, String> {
    let supplied = match old.dtype() {
        DType::String if !is_array_file(text) => Supplied::Tensor(strings(text, old.shape().to_vec())),
        dtype => parse(text, dtype, "")?,
    };
    match supplied {
        Supplied::Scalar(literal) => literal.to_tensor(old.dtype(), old.shape().to_vec()),
        Supplied::Tensor(new) if (new.dtype(), new.shape()) == (old.dtype(), old.shape()) => Ok(new),
        Supplied::Tensor(new) => Err(format!("that is {new}")),
    }
}

fn is_array_file(text: &str) -> bool {
    ["npy", "npz", "pb"].iter().any(|extension| files::has_extension(Path::new(text), extension))
}

/// One string, or a JSON list of them. A list that does not fill the shape lies along its first axis.
fn strings(text: &str, mut shape: Vec<usize>) -> Tensor {
    let strings: Vec<String> = serde_json::from_str(text).unwrap_or_else(|_| vec![text.to_owned()]);
    if element_count(&shape) != Some(strings.len()) {
        shape = [strings.len()].into_iter().chain(shape.iter().skip(1).map(|_| 1)).collect();
    }
    Tensor::from_strings(shape, strings)
}

/// From a `.npz` file, the array of this name or the only one.
fn parse(text: &str, dtype: DType, name: &str) -> Result<Supplied, String> {
    let path = &files::typed_path(Path::new(text));
    match Literal::parse(text) {
        Ok(literal) if literal.shape.is_empty() => literal.check(dtype).map(|()| Supplied::Scalar(literal)),
        Ok(literal) => literal.to_tensor(dtype, literal.shape.clone()).map(Supplied::Tensor),
        Err(_) if files::has_extension(path, "pb") => {
            crate::format::onnx::read_tensor(path).map(|(_, tensor)| Supplied::Tensor(tensor))
        }
        Err(_) if files::has_extension(path, "npz") => {
            let arrays = npy::read_archive(path)?;
            let found = arrays
                .iter()
                .find(|(key, _)| key == name || arrays.len() == 1)
                .map(|(_, tensor)| Supplied::Tensor(tensor.clone()));
            found.ok_or_else(|| {
                format!("it has no array of that name, but {}", listed(arrays.iter().map(|(key, _)| key)))
            })
        }
        Err(_) if files::has_extension(path, "npy") || path.exists() => npy::read(path).map(Supplied::Tensor),
        Err(why) => Err(why),
    }
}

fn by_name<'a>(package: &'a Package, name: &str) -> Result<NamedInput<'a>, Finding> {
    let inputs = &package.workflow().inputs;
    let is_alias =
        |(_, input): &NamedInput| matches!(&input.source, InputSource::Application(alias) if &**alias == name);
    inputs.get_key_value(name).or_else(|| inputs.iter().find(is_alias)).ok_or_else(|| {
        let longer =
            inputs.keys().find(|key| key.ends_with(&format!(".{name}"))).map(|key| format!("did you mean `{key}`?"));
        let mut names: Vec<_> = inputs.iter().collect();
        names.sort_by_key(|(_, input)| matches!(input.source, InputSource::Literal));
        let message =
            format!("the workflow has no input `{name}`; it has {}", listed(names.iter().map(|(key, _)| key)));
        Finding::error("run/input", message)
            .about(name)
            .help(longer.or_else(|| did_you_mean(name, inputs.keys().map(|key| &**key))))
    })
}

/// The input with the first of the roles that any input has.
pub(super) fn by_role<'a>(package: &'a Package, flag: &str, roles: &[&str]) -> Result<NamedInput<'a>, Finding> {
    let with_role = |role: &&str| {
        package.workflow().inputs.iter().filter(|(_, input)| input.role == Some(role)).collect::<Vec<_>>()
    };
    match &roles.iter().map(with_role).find(|found| !found.is_empty()).unwrap_or_default()[..] {
        [only] => Ok(*only),
        found => {
            let message = format!(
                "--{flag} needs one input with the role `{}`; the workflow has {}",
                roles[0],
                listed(found.iter().map(|(name, _)| name))
            );
            Err(Finding::error("run/input", message)
                .about(format!("--{flag}"))
                .help("name the input with --input NAME=VALUE".to_owned()))
        }
    }
}
