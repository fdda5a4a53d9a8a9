//! Bans and biases that depend on the tokens so far, as transformers applies those of a
//! `generation_config.json`.

/// Every id is within the vocabulary. A request with a grammar has none of these applied, as they
/// could leave it no token.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TokenRules {
    /// Each is added to a sequence's last token, where the text ends with its others.
    pub biases: Vec<(Vec<u32>, f32)>,
    /// As the reply's first token.
    pub banned_first: Vec<u32>,
    /// No run of this many tokens comes twice, the prompt included. 0 is off.
    pub no_repeat_ngram_size: usize,
    /// No end token comes before the reply is this long.
    pub min_new_tokens: usize,
    /// The same for the prompt and the reply together.
    pub min_length: usize,
}

impl TokenRules {
    pub(crate) fn min_tokens(&self, prompt_len: usize) -> usize {
        (self.min_length.saturating_sub(prompt_len)).max(self.min_new_tokens)
    }

    /// For the token after `tokens`. One may have several, which add up.
    pub(crate) fn biases(&self, tokens: &[u32], is_first: bool) -> Vec<(u32, f32)> {
        let mut biases = Vec::new();
        for (sequence, bias) in &self.biases {
            if let Some((&last, start)) = sequence.split_last()
                && tokens.ends_with(start)
            {
                biases.push((last, *bias));
            }
        }
        let first = self.banned_first.iter().filter(|_| is_first);
        biases.extend(first.map(|&id| (id, f32::NEG_INFINITY)));
        if let Some(start) = self.no_repeat_ngram_size.checked_sub(1) {
            let runs = tokens.windows(start + 1);
            let repeats = runs.filter(|run| tokens.ends_with(&run[..start]));
            biases.extend(repeats.map(|run| (run[start], f32::NEG_INFINITY)));
        }
        biases
    }
}
