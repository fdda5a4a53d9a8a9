//! Fields that clients know and this server does not honour. Ignoring one would give a reply that
//! looks right and is not, so each is refused unless its value asks for nothing.

use crate::api::error::ApiError;
use crate::api::inference::JsonObject;

/// Each with the JSON values, besides null, that have no effect.
const UNSUPPORTED: &[(&str, &[&str])] = &[
    // Other ways to call tools and to constrain output
    ("functions", &["[]"]),
    ("function_call", &[r#""none""#, r#""auto""#]),
    ("structural_tag", &[]),
    ("guided_whitespace_pattern", &[]),
    // Other ways to sample
    ("use_beam_search", &["false"]),
    ("length_penalty", &["1"]),
    ("allowed_token_ids", &[]),
    ("bad_words", &["[]"]),
    ("logits_processors", &["[]"]),
    ("repetition_detection", &[]),
    ("prediction", &[]),
    ("watermarking", &["false"]),
    // Other ways to make the prompt
    ("suffix", &[r#""""#]),
    ("chat_template", &[]),
    ("documents", &["[]"]),
    ("previous_input_messages", &["[]"]),
    ("prompt_embeds", &[]),
    ("mm_processor_kwargs", &["{}"]),
    ("media_io_kwargs", &["{}"]),
    ("image", &["{}", r#"{"context_compression": "auto"}"#]),
    ("web_search_options", &[]),
    // Screening
    ("moderation", &[]),
    ("access_programs", &["{}", r#"{"cyber": "standard"}"#]),
    // Other forms of reply
    ("audio", &[]),
    ("modalities", &[r#"["text"]"#, "[]"]),
    ("thinking_token_budget", &[]),
    ("verbosity", &[r#""medium""#]),
    ("logprob_token_ids", &["[]"]),
    ("return_tokens_as_token_ids", &["false"]),
    ("return_prompt_text", &["false"]),
    ("return_token_offsets", &["false"]),
    ("return_assistant_tokens_mask", &["false"]),
    ("routed_experts_prompt_start", &["0"]),
    ("enable_response_messages", &["false"]),
    // Scheduling
    ("priority", &["0"]),
    ("service_tier", &[r#""auto""#, r#""default""#]),
    ("kv_transfer_params", &["{}"]),
    ("ec_transfer_params", &["{}"]),
    ("vllm_xargs", &["{}"]),
    (
        "background_options",
        &["{}", r#"{"completion_window": "soonest"}"#],
    ),
    // Promises about caches and storage
    ("prompt_cache_retention", &[r#""in_memory""#]),
    ("prompt_cache_options", &["{}", r#"{"mode": "implicit"}"#]),
    ("storage_routing", &["{}"]),
    // LoRAX
    ("tool_prompt", &[r#""""#]),
    ("guideline", &[r#""""#]),
    ("adapter_id", &[r#""""#]),
];

pub(super) fn refuse_unsupported(object: &JsonObject) -> Result<(), ApiError> {
    UNSUPPORTED
        .iter()
        .try_for_each(|(name, harmless)| object.refuse(name, harmless))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_lists_each_refused_field() {
        let manual = include_str!("../../../../docs/reference/compatibility.md");
        let is_listed = |row: &str, name| {
            row.starts_with("| Unsupported fields") && row.contains(&format!("`{name}`"))
        };
        for (name, _) in super::UNSUPPORTED {
            assert!(manual.lines().any(|row| is_listed(row, name)), "{name}");
        }
    }
}
