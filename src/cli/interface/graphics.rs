//! True pictures through the terminal's graphics protocol. Until one is encoded, its half blocks stay on screen.

use std::{
    sync::mpsc::{self, Receiver, Sender},
    thread,
};

use ratatui::{Frame, layout::Rect, widgets::Clear};
use ratatui_image::{
    FilterType, Image, Resize,
    picker::{Picker, ProtocolType},
    protocol::Protocol,
};

use super::Message;
use crate::{
    cli::{args::Pictures, look::variable},
    tensor::Picture,
    views::Look,
};

const LIKELY: [&str; 9] = [
    "kitty", "ghostty", "wezterm", "iterm", "foot", "mlterm", "contour", "rio", "mintty",
];

/// Asking costs a round trip, and swallows the keys typed meanwhile, so by default only likely terminals are asked.
pub fn find_protocol(pictures: Pictures, look: Look) -> Option<Picker> {
    let mut names = ["TERM", "TERM_PROGRAM", "LC_TERMINAL"].into_iter().filter_map(variable);
    let is_likely = variable("TMUX").is_none() && names.any(|name| LIKELY.iter().any(|likely| name.contains(likely)));
    let asks =
        pictures == Pictures::Ask || (pictures == Pictures::Auto && is_likely && look.has_pixels() && !look.ascii);
    if !asks {
        return None;
    }
    let picker = Picker::from_query_stdio().ok()?;
    (picker.protocol_type() != ProtocolType::Halfblocks).then_some(picker)
}

type Wanted = (Rect, Picture);

pub struct Graphics {
    requests: Sender<Wanted>,
    results: Receiver<(Wanted, Protocol)>,
    requested: Option<Wanted>,
    ready: Option<(Wanted, Protocol)>,
}

impl Graphics {
    pub fn new(picker: Picker, waker: Sender<Message>) -> Self {
        let (requests, inbox) = mpsc::channel::<Wanted>();
        let (outbox, results) = mpsc::channel();
        thread::spawn(move || {
            while let Ok(first) = inbox.recv() {
                let (area, picture) = inbox.try_iter().last().unwrap_or(first);
                // A debugger shows the pixels that are there, so enlarging does not smooth them.
                let resize = Resize::Scale(Some(FilterType::Nearest));
                if let Ok(protocol) = picker.new_protocol(picture.to_image().into(), area.as_size(), resize) {
                    _ = outbox.send(((area, picture), protocol));
                    _ = waker.send(Message::Redraw);
                }
            }
        });
        Self { requests, results, requested: None, ready: None }
    }

    pub fn show(&mut self, frame: &mut Frame, area: Rect, picture: Picture) {
        let wanted = (area, picture);
        self.ready = self.results.try_iter().last().or(self.ready.take());
        if let Some((_, protocol)) = self.ready.as_ref().filter(|(encoded, _)| *encoded == wanted) {
            frame.render_widget(Clear, area);
            frame.render_widget(Image::new(protocol), area);
        } else if self.requested.as_ref() != Some(&wanted) {
            _ = self.requests.send(wanted.clone());
            self.requested = Some(wanted);
        }
    }
}
