//! A model of matching that is two plain lists. The fuzz target `matching` uses it too.

use nearwire::{ANY_TAG, Tag};

#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub source: usize,
    pub tag: Tag,
    pub len: usize,
    pub number: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    pub source: Option<usize>,
    pub tag: Tag,
    pub capacity: usize,
}

impl Pattern {
    pub fn takes(&self, message: &Message) -> bool {
        self.source.is_none_or(|source| source == message.source)
            && [message.tag, ANY_TAG].contains(&self.tag)
    }
}

#[derive(Default)]
pub struct Model {
    pub unmatched: Vec<Message>,
    /// Oldest first, each with the message that it met. One that was too long stays for the next.
    pub posted: Vec<(Pattern, Option<Message>)>,
}

impl Model {
    pub fn arrive(&mut self, message: Message) {
        for (pattern, met) in &mut self.posted {
            if met.is_none() && pattern.takes(&message) {
                *met = Some(message);
                if message.len <= pattern.capacity {
                    return;
                }
            }
        }
        self.unmatched.push(message);
    }

    pub fn probe(&self, pattern: Pattern) -> Option<Message> {
        self.unmatched.iter().copied().find(|message| pattern.takes(message))
    }

    pub fn receive(&mut self, pattern: Pattern) -> Option<Message> {
        let index = self.unmatched.iter().position(|message| pattern.takes(message))?;
        let fits = self.unmatched[index].len <= pattern.capacity;
        Some(if fits { self.unmatched.remove(index) } else { self.unmatched[index] })
    }
}
