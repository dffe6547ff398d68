//! Rendering a chat template in a child process, so that no template can overflow our stack or fill our memory.

use std::{
    env, io,
    process::{Command, Output, Stdio},
    thread,
    time::Duration,
};

use signal_hook::low_level::exit;

use crate::{
    engine::runtime::memory_limit::{self, OUT_OF_MEMORY},
    finding::Finding,
    format::text::{Chat, fault},
    tensor::byte_size,
};

/// Makes this program the child.
const CHILD_VARIABLE: &str = "LINEAGE_TUI_RENDER_CHAT";
const MAX_MEMORY_BYTES: usize = 128 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// The exit status of a child that went past the time limit.
const OUT_OF_TIME: i32 = 71;

/// The text, or why there is none.
type Reply = Result<String, String>;

pub fn render(chat: &Chat) -> Result<String, Finding> {
    let reply = match ask_child(chat) {
        Ok(output) => reply_of(&output),
        Err(error) => Err(format!("no process could be started to render it: {error}")),
    };
    reply.map_err(|why| fault(&chat.template.file, format!("has a chat template that fails: {why}")))
}

fn ask_child(chat: &Chat) -> io::Result<Output> {
    let mut child = Command::new(env::current_exe()?)
        .env(CHILD_VARIABLE, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let input = child.stdin.take().expect("the child's input is piped");
    // If this fails the child has ended, and its status says why.
    _ = serde_json::to_writer(io::BufWriter::new(input), chat);
    child.wait_with_output()
}

fn reply_of(output: &Output) -> Reply {
    if let Ok(reply) = serde_json::from_slice(&output.stdout) {
        return reply;
    }
    Err(match output.status.code() {
        Some(OUT_OF_MEMORY) => format!("it needs memory past the limit of {}", byte_size(MAX_MEMORY_BYTES as u64)),
        Some(OUT_OF_TIME) => format!("it takes longer than the limit of {} s", TIME_LIMIT.as_secs()),
        Some(_) => "the template engine gave up on one of its expressions".into(),
        None => format!(
            "its process ended with {}, as it does when an expression or a value nests too deeply",
            output.status
        ),
    })
}

/// In a child that [`render`] started, prints the reply and ends the process. Otherwise does nothing.
pub fn serve_if_child() {
    if env::var_os(CHILD_VARIABLE).is_none() {
        return;
    }
    #[cfg(unix)]
    // SAFETY: the limit outlives the call. An overflow of the stack is an answer, and should leave no core.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 })
    };
    thread::spawn(|| {
        thread::sleep(TIME_LIMIT);
        exit(OUT_OF_TIME);
    });
    let reply: Reply = match serde_json::from_reader::<_, Chat>(io::stdin().lock()) {
        Ok(chat) => {
            memory_limit::set(MAX_MEMORY_BYTES);
            // A template chooses the words of its own errors.
            chat.render().map_err(|error| format!("{:.500}", error.to_string()))
        }
        Err(error) => Err(error.to_string()),
    };
    println!("{}", serde_json::to_string(&reply).expect("a reply is plain data"));
    exit(0);
}
