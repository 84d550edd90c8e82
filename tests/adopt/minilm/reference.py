"""Prints reference.jsonl: embeddings that ONNX Runtime makes with Xenova's export of the model.

It needs `pip install onnxruntime 'tokenizers<1' huggingface_hub`, and shares nothing with the example
but the tokenizer's library.
"""

import json

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

TEXTS = [
    "A signed bundle runs this sentence on any Vulkan device.",
    "",
    "Crème brûlée, 東京 and UNBELIEVABLY long-winded punctuation?!",
    "This text is cut short, since it has more tokens than the model takes. " * 18,
]

tokenizer = Tokenizer.from_file(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json"))
tokenizer.no_padding()
tokenizer.enable_truncation(256)
session = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
for text in TEXTS:
    ids = numpy.array([tokenizer.encode(text).ids])
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    mean = session.run(None, inputs)[0][0].mean(axis=0)
    embedding = [round(float(value), 6) for value in mean / numpy.linalg.norm(mean)]
    print(json.dumps({"text": text, "ids": ids[0].tolist(), "embedding": embedding}))
