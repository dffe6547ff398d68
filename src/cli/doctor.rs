//! `doctor`

use std::io::{self, IsTerminal};

use serde::Serialize;

use super::{Outcome, args::Pictures, interface, look::look, progress::context};
use crate::{
    engine::{
        context::{Progress, Settings},
        runtime::{
            llama::{self, LlamaError},
            onnx::Runtime,
        },
    },
    finding::{Finding, Printable},
    views::Colours,
};

#[derive(Serialize)]
struct Report {
    runtime: Option<Library>,
    providers: Vec<&'static str>,
    llama_cpp: Option<LlamaCpp>,
    terminal: Terminal,
}

#[derive(Serialize)]
struct Library {
    library: String,
    found_by: &'static str,
    build: &'static str,
}

#[derive(Serialize)]
struct LlamaCpp {
    library: String,
    found_by: &'static str,
    version: Option<String>,
}

#[derive(Serialize)]
struct Terminal {
    present: bool,
    colours: &'static str,
    ascii: bool,
    pictures: String,
}

pub fn doctor(offline: bool) -> Outcome {
    let settings = Settings { threads: Some(1), offline, ..Settings::default() };
    let found = Runtime::get(&context(settings, &Progress::default()));
    let runtime = found.as_ref().ok();
    let mut findings = Vec::from_iter(found.as_ref().err().cloned().map(Finding::from));
    let llama_cpp = match LlamaCpp::find() {
        Ok(found) => Some(found),
        // Only a GGUF needs it, and only to run.
        Err(LlamaError::NotFound) => None,
        Err(error) => {
            findings.push(Finding::from(error).lowered());
            None
        }
    };
    let report = Report {
        runtime: runtime.map(|runtime| Library {
            library: runtime.library.display().to_string(),
            found_by: runtime.found_by,
            build: runtime.build_info(),
        }),
        providers: runtime.map(|runtime| runtime.providers()).unwrap_or_default(),
        llama_cpp,
        terminal: Terminal::find(),
    };
    Outcome::of(&report).with_findings(findings)
}

impl LlamaCpp {
    fn find() -> Result<Self, LlamaError> {
        let library = llama::locate(None)?;
        Ok(Self {
            version: library.verify()?,
            library: library.path.display().to_string(),
            found_by: library.found_by,
        })
    }
}

impl Terminal {
    fn find() -> Self {
        let look = look();
        let present = io::stdout().is_terminal() && io::stdin().is_terminal();
        let colours = match look.colours {
            Colours::None => "none",
            Colours::Indexed => "256",
            Colours::True => "24-bit",
        };
        let protocol = present.then(|| interface::find_protocol(Pictures::Ask, look)).flatten();
        let pictures =
            protocol.map_or("blocks".into(), |picker| format!("{:?}", picker.protocol_type()).to_lowercase());
        Self { present, colours, ascii: look.ascii, pictures }
    }
}

impl Printable for Report {
    fn lines(&self) -> Vec<String> {
        let mut lines = match &self.runtime {
            Some(Library { library, found_by, build }) => vec![
                format!("runtime    {library} (from {found_by})"),
                format!("build      {build:.100}"),
                format!("providers  {}", self.providers.join(", ")),
            ],
            None => vec!["runtime    none; inspecting still works".into()],
        };
        lines.push(match &self.llama_cpp {
            Some(LlamaCpp { library, found_by, version }) => {
                let version = version.as_ref().map_or(String::new(), |version| format!("; {version}"));
                format!("llama.cpp  {library} (from {found_by}{version})")
            }
            None => "llama.cpp  none; only running a GGUF needs it, and LINEAGE_LLAMA_CPP can name its library".into(),
        });
        let Terminal { present, colours, ascii, pictures } = &self.terminal;
        let present = if *present { "yes" } else { "no" };
        let characters = if *ascii { "ASCII" } else { "Unicode" };
        lines.push(format!(
            "terminal   {present}; colours: {colours}; characters: {characters}; pictures: {pictures}"
        ));
        lines
    }
}
