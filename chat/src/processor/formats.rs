//! Settles how a model writes its reasoning and its tool calls. A profile comes first, then a
//! `response_template`, and then what the chat template shows.

use std::sync::Arc;

use crate::chat_template::{Template, Variables};
use crate::reasoning::Tags;
use crate::response_template::ResponseTemplate;
use crate::tool_calls::ToolSupport;
use crate::{Profile, ReasoningFormat, ToolFormat};

/// What the levels so far state.
#[derive(Default)]
pub(super) struct StatedFormats<'a> {
    tool_format: Option<ToolFormat>,
    reasoning_format: Option<ReasoningFormat>,
    description: Option<&'a ResponseTemplate>,
    /// The chat template is no longer the one that was described.
    is_description_stale: bool,
}

impl<'a> StatedFormats<'a> {
    /// What an earlier level stated was meant for its own template.
    pub(super) fn add_template(&mut self) {
        (self.tool_format, self.reasoning_format) = (None, None);
        self.is_description_stale = true;
    }

    pub(super) fn add_description(&mut self, description: &'a ResponseTemplate, is_stale: bool) {
        if self
            .description
            .is_some_and(|it| description.is_copy_of(it))
        {
            return;
        }
        (self.description, self.is_description_stale) = (Some(description), is_stale);
        self.tool_format.take_if(|_| description.calls.is_some());
        (self.reasoning_format).take_if(|_| description.reasoning.is_some());
    }

    pub(super) fn add_profile(&mut self, profile: &Profile) {
        self.tool_format = profile.tool_format.or(self.tool_format);
        self.reasoning_format = profile.reasoning_format.or(self.reasoning_format);
    }

    pub(super) fn resolve(
        &self,
        template: &Template,
        variables: &Variables,
        warnings: &mut Vec<String>,
    ) -> Formats {
        let plain = self.tool_support(template, variables);
        let for_tools = match template.has_tool_use() {
            true => self.tool_support(template.for_tools(true), variables),
            false => plain.clone(),
        };
        if for_tools.has_unknown_format {
            warnings.push(
                "the chat template writes tool calls in a format that this server cannot read, so \
                 tools are described in a system message and called in the `hermes` format"
                    .into(),
            );
        }
        Formats {
            tool_support: [plain, for_tools],
            reasoning: self.reasoning(template.source()),
            thinking_switch: template.thinking_switch(variables),
        }
    }

    fn tool_support(&self, template: &Template, variables: &Variables) -> ToolSupport {
        let described = self.description.and_then(|it| it.calls.clone());
        let (current, inherited) = match self.is_description_stale {
            true => (None, described),
            false => (described, None),
        };
        let named = self.tool_format.map(|format| Arc::new(format.syntax()));
        ToolSupport::probe(template, variables, named.or(current), inherited)
    }

    fn reasoning(&self, source: &str) -> Option<Arc<Tags>> {
        if let Some(format) = self.reasoning_format {
            return format.tags().map(Arc::new);
        }
        let applies = |tags: &Arc<Tags>| {
            !self.is_description_stale || (!tags.close.is_empty() && source.contains(&tags.close))
        };
        let described = self.description.and_then(|it| it.reasoning.clone());
        let inferred = || ReasoningFormat::of_template(source).tags().map(Arc::new);
        described.filter(applies).or_else(inferred)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Formats {
    /// For conversations without tools, and for those with them, which may have their own template.
    pub tool_support: [ToolSupport; 2],
    pub reasoning: Option<Arc<Tags>>,
    pub thinking_switch: Option<&'static str>,
}

impl Formats {
    /// What the parsers of any of the model's replies look for.
    pub(super) fn markers(&self) -> impl Iterator<Item = &str> {
        let calls = self.tool_support.iter().flat_map(|it| it.syntax.markers());
        calls.chain(self.reasoning.iter().flat_map(|tags| tags.markers()))
    }
}
