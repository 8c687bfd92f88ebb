mod hub;

use std::fmt;
use std::fs;
use std::path::Path;

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::{BertModel, Config};
use csb_envelope::Digest;
use tokenizers::{PaddingParams, Tokenizer, TruncationParams};

use crate::{Embedder, Error, Progress};

/// `sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2`, run on the CPU by candle.
///
/// It puts Chinese and English in one space of 384 dimensions, and holds about 600 MB.
pub struct MiniLm {
    name: String,
    model: BertModel,
    tokenizer: Tokenizer,
}

impl MiniLm {
    /// The model's name on the Hugging Face hub.
    pub const MODEL: &str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";

    /// `max_seq_length` in the model's `sentence_bert_config.json`.
    const MAX_TOKENS: usize = 128;
    const BATCH: usize = 32;

    /// Loads the model from `folder`, first downloading the files that it lacks (480 MB) from
    /// `hub`, such as `https://huggingface.co`. Each download must match a known SHA-256.
    pub fn from_hub(hub: &str, folder: &Path, progress: impl Fn(Progress)) -> Result<Self, Error> {
        hub::fetch(hub, folder, &progress)?;
        Self::from_folder(folder, progress)
    }

    /// Loads `config.json`, `tokenizer.json` and `model.safetensors` from `folder`.
    ///
    /// Any BERT sentence model that pools by the mean will do.
    pub fn from_folder(folder: &Path, progress: impl Fn(Progress)) -> Result<Self, Error> {
        let unusable = |name: &str, cause: &dyn fmt::Display| {
            Error::Model(format!(
                "{}: {cause}; the folder needs the model's config.json, tokenizer.json and model.safetensors",
                folder.join(name).display()
            ))
        };
        let read = |name, done| {
            progress(Progress::new("loading the model", done, 3));
            fs::read(folder.join(name)).map_err(|error| unusable(name, &error))
        };
        let config: Config = serde_json::from_slice(&read("config.json", 0)?)
            .map_err(|error| unusable("config.json", &error))?;
        let mut tokenizer = Tokenizer::from_bytes(read("tokenizer.json", 1)?)
            .map_err(|error| unusable("tokenizer.json", &error))?;
        let truncation = TruncationParams {
            max_length: Self::MAX_TOKENS,
            ..Default::default()
        };
        tokenizer
            .with_padding(Some(PaddingParams::default()))
            .with_truncation(Some(truncation))
            .map_err(failed)?;

        let weights = read("model.safetensors", 2)?;
        let name = format!("bert {}", Digest::of(&weights));
        let model = VarBuilder::from_buffered_safetensors(weights, DType::F32, &Device::Cpu)
            .and_then(|weights| BertModel::load(weights, &config))
            .map_err(|error| unusable("model.safetensors", &error))?;
        progress(Progress::new("loading the model", 3, 3));
        Ok(Self {
            name,
            model,
            tokenizer,
        })
    }

    fn mean_of_tokens(
        &self,
        encodings: &[tokenizers::Encoding],
    ) -> candle_core::Result<Vec<Vec<f32>>> {
        let tensor = |row: fn(&tokenizers::Encoding) -> &[u32]| {
            Tensor::new(
                encodings
                    .iter()
                    .map(|encoding| row(encoding).to_vec())
                    .collect::<Vec<_>>(),
                &Device::Cpu,
            )
        };
        let (ids, mask) = (
            tensor(|row| row.get_ids())?,
            tensor(|row| row.get_attention_mask())?,
        );
        let states = self.model.forward(&ids, &ids.zeros_like()?, Some(&mask))?;
        let mask = mask.to_dtype(DType::F32)?.unsqueeze(2)?;
        states
            .broadcast_mul(&mask)?
            .sum(1)?
            .broadcast_div(&mask.sum(1)?)?
            .to_vec2()
    }
}

impl Embedder for MiniLm {
    /// Names the weights by their hash, so that swapping them in a folder is noticed.
    fn name(&self) -> &str {
        &self.name
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        let mut vectors = Vec::with_capacity(texts.len());
        for batch in texts.chunks(Self::BATCH) {
            let encodings = self
                .tokenizer
                .encode_batch(batch.to_vec(), true)
                .map_err(failed)?;
            vectors.extend(self.mean_of_tokens(&encodings).map_err(failed)?);
        }
        Ok(vectors)
    }
}

impl fmt::Debug for MiniLm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MiniLm({})", self.name)
    }
}

fn failed(cause: impl fmt::Display) -> Error {
    Error::Model(cause.to_string())
}
