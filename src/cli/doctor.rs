//! `doctor`

use std::{
    io::{self, IsTerminal},
    sync::Arc,
};

use serde_json::json;

use super::{Outcome, args::Pictures, interface, report::tell};
use crate::{
    engine::{
        Interrupt,
        runtime::{Announce, Runtime, Settings},
    },
    views::Colours,
};

pub fn doctor(offline: bool) -> Outcome {
    let settings = Settings { threads: Some(1), offline, ..Settings::default() };
    let outcome = match Runtime::get(&settings, &Interrupt::default(), &(Arc::new(tell) as Announce)) {
        Ok(runtime) => {
            let (library, providers) = (runtime.library.display().to_string(), runtime.providers());
            Outcome::default()
                .with(
                    "runtime",
                    json!({"library": library, "found_by": runtime.found_by, "build": runtime.build_info()}),
                )
                .line(format!("runtime    {library} (from {})", runtime.found_by))
                .line(format!("build      {:.100}", runtime.build_info()))
                .line(format!("providers  {}", providers.join(", ")))
                .with("providers", providers)
        }
        Err(finding) => Outcome::judged(vec![finding])
            .with("runtime", ())
            .with("providers", json!([]))
            .line("runtime    none; inspecting still works"),
    };
    let (look, is_terminal) = (interface::look(false), io::stdout().is_terminal() && io::stdin().is_terminal());
    let colours = match look.colours {
        Colours::None => "none",
        Colours::Indexed => "256",
        Colours::True => "24-bit",
    };
    let protocol = is_terminal.then(|| interface::find_protocol(Pictures::Ask, look)).flatten();
    let pictures = protocol.map_or("blocks".into(), |picker| format!("{:?}", picker.protocol_type()).to_lowercase());
    let characters = if look.ascii { "ASCII" } else { "Unicode" };
    outcome
        .line(format!(
            "terminal   {}; colours: {colours}; characters: {characters}; pictures: {pictures}",
            if is_terminal { "yes" } else { "no" }
        ))
        .with(
            "terminal",
            json!({"present": is_terminal, "colours": colours, "ascii": look.ascii, "pictures": pictures}),
        )
}
